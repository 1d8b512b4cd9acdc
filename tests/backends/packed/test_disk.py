import os
import shutil
import subprocess

import pytest

from submitter.backends.packed import disk


def contents(folder):
    def of(path):
        return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_text()

    return {path: (path.lstat().st_mode, of(path)) for path in folder.rglob("*")}


@pytest.fixture
def app(tmp_path):
    for name in ("app/train.py", "app/data/deep/rows.csv", "app/spared/cache", "bucket/deep/precious"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "app/link").symlink_to("train.py")
    return tmp_path / "app"


def watched(app):
    return disk.Disk([app], [app / "spared"], app.parent / "kept")


MISHAPS = [
    "echo more >> train.py; chmod 600 train.py",
    "mkdir -p new/deep; touch new/deep/x data/deep/y; chmod 0 new/deep",
    "rm -r data link train.py",
    "rm -r data; touch data; rm train.py; mkdir train.py; ln -sfn data link",
    "rm -r data; ln -s ../bucket data; ln -s ../bucket new; ln -sf ../bucket/deep/precious train.py",
]


@pytest.mark.parametrize("script", MISHAPS)
def test_whatever_a_trial_did_is_undone_even_by_a_later_worker_and_no_link_is_followed(app, script):
    before = contents(app), contents(app.parent / "bucket")
    assert not watched(app).changes()
    subprocess.run(["sh", "-ec", script], cwd=app, check=True)
    assert watched(app).changes() and watched(app).restore() == []
    assert (contents(app), contents(app.parent / "bucket")) == before


def test_what_is_spared_stays_and_a_file_too_large_to_keep_is_named(app, monkeypatch):
    monkeypatch.setattr(disk, "_MOST_COPIED_BYTES", 15)
    files = watched(app)
    for name in ("spared/cache", "train.py", "data/deep/rows.csv"):
        (app / name).write_text("changed")
    assert files.restore() == [app / "data/deep/rows.csv"]
    assert [(app / name).read_text() for name in ("spared/cache", "train.py")] == ["changed", "app/train.py"]


@pytest.mark.parametrize("place", [".", "data", "new/inside"])
def test_nothing_is_deleted_from_a_disk_that_a_trial_mounted(app, place):
    files = watched(app)
    (app / place).mkdir(parents=True, exist_ok=True)
    if not shutil.which("mount") or subprocess.run(["mount", "-t", "tmpfs", "none", app / place]).returncode:
        pytest.skip("it needs the right to mount")
    try:
        (app / place / "deep").mkdir()
        (app / place / "deep/precious").touch()
        files.restore()
        assert os.listdir(app / place / "deep") == ["precious"]
    finally:
        subprocess.run(["umount", app / place], check=True)
