"""The manual's commands run, its configs are valid, and its links lead somewhere."""

import os
import re
import subprocess
import sys

import pytest

from submitter import Job, api
from submitter.cli.main import VERBS
from submitter.job.model import Pool, Recurring
from submitter.job.space import Search
from tests.helpers import EXAMPLES, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python|yaml)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_commands_run(page, cli, google, speed_up):
    if not any("project" in text for _, text in blocks(page)):
        speed_up(1)  # a fast clock would use up max_time
    for language, text in blocks(page):
        if language == "yaml":
            assert api.load(cli.write("block.yaml", text)).job
            continue
        line = ["bash", "-euc", text] if language == "sh" else [sys.executable, "-c", text]
        environment = os.environ | {"EXAMPLES": str(EXAMPLES), "CUDA_VISIBLE_DEVICES": ""}
        done = subprocess.run(
            line, cwd=cli.folder, env=environment, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
        assert done.returncode == 0, f"{text}\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor


def test_every_page_verb_and_key_is_listed():
    text = {page.stem: page.read_text() for page in PAGES}
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in text["README"]] == []
    assert [verb for verb in VERBS if f"`{verb}`" not in text["commands"]] == []
    for page, models in (("config", (Job, Pool, Search)), ("recurring", (Recurring,))):
        assert [key for model in models for key in model.model_fields if f"`{key}`" not in text[page]] == []
