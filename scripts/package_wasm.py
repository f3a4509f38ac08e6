"""Writes the JavaScript package. Usage: package_wasm.py RUNTIME.wasm FOLDER"""

import json
import re
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PLACE = 'const RUNTIME = "";'
FIRST_LETTER = ord("#")  # the one after the quote


def write_package(runtime: bytes, folder: Path) -> None:
    """The runtime goes in one letter to a byte: in base64 it would compress a fifth worse."""
    letters = "".join(chr(FIRST_LETTER + byte) for byte in runtime)
    literal = json.dumps(letters, ensure_ascii=False)
    module = (ROOT / "wasm/gate8.js").read_text().replace(PLACE, f"const RUNTIME = {literal};")
    (version,) = re.findall(r'define G8_VERSION "(.+)"', (ROOT / "include/gate8.h").read_text())
    manifest = {
        "name": "gate8",
        "version": version,
        "description": "Runs .g8 models in browsers, AudioWorklets and node",
        "license": "MIT",
        "type": "module",
        "types": "./gate8.d.ts",
        "exports": {".": {"types": "./gate8.d.ts", "default": "./gate8.js"}},
        "sideEffects": False,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "gate8.js").write_text(module, encoding="utf-8")
    (folder / "package.json").write_text(json.dumps(manifest, indent=2) + "\n")
    for file in ("wasm/gate8.d.ts", "LICENSE"):
        shutil.copy(ROOT / file, folder)


if __name__ == "__main__":
    write_package(Path(sys.argv[1]).read_bytes(), Path(sys.argv[2]))
