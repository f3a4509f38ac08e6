"""Runs JavaScript against the package of `make wasm`, under node or in Chromium.

The script is the body of an async function. It sees `load`, `Gate8Error`, and `given`, in which
bytes have become a Uint8Array and each array a tensor. Its result comes back in the same way.
"""

import json
import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import Page, sync_playwright

ROOT = Path(__file__).parents[1]
MODULE = "build/wasm/gate8.js"

_CALL = """async ([module, text]) => {
  const { load, Gate8Error } = await import(module);
  const arrays = { float32: Float32Array, int64: BigInt64Array, int32: Int32Array,
                   uint8: Uint8Array, bool: Uint8Array };
  const given = JSON.parse(text, (_, value) => {
    if (!value?.bytes) return value;
    const data = new arrays[value.dtype](new Uint8Array(value.bytes).buffer);
    return value.shape ? { shape: value.shape, data } : data;
  });
  const result = await (async () => { SCRIPT })();
  return JSON.stringify(result ?? null, (_, value) => {
    const data = value?.data ?? value;
    if (!ArrayBuffer.isView(data)) return value;
    const dtype = Object.keys(arrays).find((name) => data instanceof arrays[name]);
    return { dtype, shape: value.shape, bytes: Array.from(new Uint8Array(data.buffer)) };
  });
}"""


def _encode(value: bytes | np.ndarray[Any, Any]) -> dict[str, Any]:
    if isinstance(value, bytes):
        return {"dtype": "uint8", "bytes": list(value)}
    return {"dtype": value.dtype.name, "shape": value.shape, "bytes": list(value.tobytes())}


def _decode(value: dict[str, Any]) -> Any:
    if "bytes" not in value:
        return value
    if "shape" not in value:
        return bytes(value["bytes"])
    return np.frombuffer(bytes(value["bytes"]), value["dtype"]).reshape(value["shape"])


def in_node(script: str, **given: Any) -> Any:
    """The script's result under node."""
    arguments = json.dumps([(ROOT / MODULE).as_uri(), json.dumps(given, default=_encode)])
    program = f"console.log(await ({_CALL.replace('SCRIPT', script)})({arguments}))"
    command = ["node", "--input-type=module"]
    done = subprocess.run(command, input=program, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-1500:])
    return json.loads(done.stdout, object_hook=_decode)


def in_page(page: Page, script: str, **given: Any) -> Any:
    """The script's result on a page from `example_page`."""
    arguments = [f"/{MODULE}", json.dumps(given, default=_encode)]
    result = page.evaluate(_CALL.replace("SCRIPT", script), arguments)
    return json.loads(result, object_hook=_decode)


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def example_page() -> Iterator[Page]:
    """examples/web in headless Chromium, which has a microphone that beeps."""
    options = [
        "--autoplay-policy=no-user-gesture-required",
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
    ]
    program = shutil.which("chromium") or shutil.which("google-chrome")
    handler = partial(_QuietHandler, directory=ROOT)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            page = playwright.chromium.launch(executable_path=program, args=options).new_page()
            page.goto(f"http://127.0.0.1:{server.server_port}/examples/web/")
            yield page
        finally:
            server.shutdown()
