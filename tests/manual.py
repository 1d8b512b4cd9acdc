"""Reads the blocks of a manual's page, and runs them as a reader would."""

import os
import re
import subprocess
import sys


def blocks(page):
    """Each one's language and text. An `output` block shows what the block before it printed."""
    return re.findall(r"^```(sh|python|yaml|output)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run_block(language, text, folder, **variables):
    done = subprocess.run(
        ["bash", "-euc", text] if language == "sh" else [sys.executable, "-c", text],
        cwd=folder,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""} | variables,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert done.returncode == 0, f"{text}\n{done.stdout}"
    return done.stdout
