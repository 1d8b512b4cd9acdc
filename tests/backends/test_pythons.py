"""Which Python a local trial gets."""

import os


def test_poetry_is_asked_once_for_a_job(cli, tmp_path, monkeypatch):
    poetry, asked = tmp_path / "bin/poetry", tmp_path / "asked"
    poetry.parent.mkdir()
    poetry.write_text(f'#!/bin/sh\necho "$*" >> "{asked}"\nexit 1\n')
    poetry.chmod(0o755)
    monkeypatch.setenv("PATH", f"{poetry.parent}{os.pathsep}{os.environ['PATH']}")
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    cli.write(
        "code/pyproject.toml", '[tool.poetry]\nname = "a"\nversion = "1"\n\n[tool.poetry.dependencies]\nsix = "*"\n'
    )
    assert cli.json("train", "--config", cli.config())["state"] == "succeeded"
    assert asked.read_text() == "env info --path\n"
