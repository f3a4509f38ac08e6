"""scripts/system-packages, with stand-ins for the programs that would change the system."""

import os
import pty
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/system-packages"


@pytest.mark.parametrize(("answer", "installs"), [("y", True), ("n", False), ("", False)])
def test_on_a_terminal_it_names_the_packages_and_asks_before_sudo(tmp_path, answer, installs):
    log = tmp_path / "log"
    bodies = {"id": "echo 1000", "dpkg-query": "", "apt-get": "", "sudo": f'echo "$@" >>"{log}"'}
    for name, body in bodies.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    done = subprocess.run(
        [SCRIPT, "check"], stdin=terminal, env=environment, capture_output=True, text=True
    )
    os.close(keyboard)
    os.close(terminal)
    assert "clang-format" in done.stdout
    assert (done.returncode == 0, log.exists()) == (installs, installs)
