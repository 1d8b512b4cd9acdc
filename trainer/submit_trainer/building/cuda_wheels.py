"""Prints which CUDA builds a Python has. It stands alone, since it is passed to any image as `python3 -c`."""

import glob
import importlib.metadata
import json
import re
import subprocess
import sys

MARK = "submit-cuda-wheels "
_OF_INTEREST = re.compile(
    r"nvidia-(cuda-runtime|cudnn|cublas).*|torch|tensorflow(-cpu)?|jax|jax-cuda.*|.*-cu(da)?1\dx?"
)
_ASK_TORCH = (
    "import json, torch; print(json.dumps([torch.version.cuda, torch.version.cuda and torch._C._cuda_getArchFlags()]))"
)


def main() -> None:
    packages = {}
    for found in reversed(list(importlib.metadata.distributions())):  # the first on the path is the one that loads
        name = re.sub(r"[_.]", "-", (found.metadata["Name"] or "").lower())
        if _OF_INTEREST.fullmatch(name):
            packages[name] = found.version
    facts: dict[str, object] = {"packages": packages, "has_toolkit": bool(glob.glob("/usr/local/cuda*/lib64"))}
    if "torch" in packages:
        asked = subprocess.run([sys.executable, "-c", _ASK_TORCH], capture_output=True, text=True, timeout=120)
        facts["torch"] = json.loads(asked.stdout.splitlines()[-1]) if asked.returncode == 0 else None
    print(MARK + json.dumps(facts))


if __name__ == "__main__":
    main()
