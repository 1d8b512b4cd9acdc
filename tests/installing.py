"""Installs this project, of today or of a release, as a user would."""

import os
import subprocess
import sys
import sysconfig
import venv

PIP = [sys.executable, "-m", "pip", "--quiet"]


def pip(*words):
    online = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run([*PIP, *words], check=True, env=online)


def install(target, folder):
    """Into a new environment, which borrows this one's dependencies. Returns the folder of its commands."""
    venv.create(folder)
    pip("--python", folder / "bin/python", "install", "--no-deps", target)
    # A folder named in a .pth file does not have its own .pth files read, so the checkout stays out.
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    asking = [folder / "bin/python", "-c", "import submitter; print(submitter.__file__)"]
    assert subprocess.check_output(asking, cwd=folder, text=True).startswith(str(folder))
    return folder / "bin"
