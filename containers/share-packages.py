"""Run by the base image's own Python, which is the user's. It lets that one see the flavour's packages.

They come after the base's own, and after whatever is installed later, so they hide nothing.
"""

import os
import shlex
import shutil
import site
import sys
import sysconfig

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(f"Error: the base image's python3 is {sys.version.split()[0]}, and 3.11 or later is needed.")

OURS = f"/opt/submit/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
PROJECT = "/app/.submit/site"
installs_to = sysconfig.get_path("purelib")
os.makedirs(installs_to, exist_ok=True)
read_last = [folder for folder in sys.path if folder in site.getsitepackages()] or [installs_to]
with open(f"{read_last[-1]}/zz-submit.pth", "w") as file:
    file.write(f"import site; site.addsitedir({PROJECT!r}); site.addsitedir({OURS!r})\n")
# pip may move one of the flavour's packages there, to give the user another version of it.
with open("/opt/submit/users-packages.pth", "w") as file:
    file.write(f"{installs_to}\n")
if shutil.which("python") == "/opt/submit/bin/python":  # Debian's has only the name python3
    # Not a link: Python would find our pyvenv.cfg one folder above it, and pass over the base's packages.
    with open(launcher := "/opt/submit/commands/python", "w") as file:
        file.write(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    os.chmod(launcher, 0o755)
