"""What the benchmarks share. Each runs from the repository's root as `python -m benchmarks.NAME`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
_scratch = tempfile.TemporaryDirectory(prefix="submit-bench-")
SCRATCH = Path(_scratch.name)
os.environ["SUBMIT_HOME"] = str(SCRATCH / "home")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # users' imports are compiled


def timed(*command: object) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start, done.stdout + done.stderr


def submit(*words: object) -> tuple[float, str]:
    return timed(sys.executable, "-m", "submitter", *words)


def submit_json(*words: object) -> tuple[float, dict]:
    seconds, text = submit(*words, "--json")
    return seconds, json.JSONDecoder().raw_decode(text)[0]


def write(name: str, content: str | dict) -> Path:
    (SCRATCH / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return SCRATCH / name


def peak_bytes(*command: object) -> tuple[int, float]:
    """The kernel's figure for the largest resident size of the command, and its seconds."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return usage.ru_maxrss * 1024, time.perf_counter() - start


def flights(rows: int = 999_999) -> Path:
    path = SCRATCH / "flights.parquet"
    timed(sys.executable, ROOT / "scripts/make_airline_sample.py", f"--rows={rows}", f"--output={path}")
    return path


def environment_of(rival: str, *requirements: str) -> Path:
    """The Python of an environment of its own, since a rival may pin other versions of our libraries."""
    folder = ROOT / f".venv-{rival}"
    if not (folder / "installed").exists():
        timed(sys.executable, "-m", "venv", folder)
        timed(folder / "bin/pip", "install", "--quiet", *requirements)
        (folder / "installed").touch()
    return folder / "bin/python"
