"""Splits a project into what it needs from outside and its own code, in a build stage of its own.

The stage runs again after each edit, but what it writes to WANTED stays the same. So the layer that installs those
packages stays cached, and only the one with the code is new. The project's own packages go into SITE, inside that.
"""

import importlib.metadata
import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from submit_trainer.building import locks

WANTED = Path("/opt/submit/wanted")
SITE = Path("/app/.submit/site")
_EXPORTED = Path("/tmp/exported.txt")
_LOCAL = re.compile(r"(?P<editable>-e )?(?:\S+ ?@ ?)?(?:file://(?P<uri>\S+)|(?P<path>[./].*?))(?:\[.*\])?")


class Splitter:
    def __init__(self, moved: dict[str, str]) -> None:
        self._moved = moved  # where a project looks for what lay beside it, and where that is
        self._lists: dict[str, list[str]] = {"hashed": [], "pinned": [], "ranges": []}
        self._installed: dict[Path, importlib.metadata.Distribution] = {}

    def _install(self, folder: Path, *, is_editable: bool) -> str | None:
        """Returns what went wrong, if anything did."""
        if folder in self._installed:
            return None
        before = set(SITE.glob("*.dist-info"))
        options = ["--no-deps", "--no-config", "--link-mode=copy", f"--python={shutil.which('python3')}"]
        target = ["--editable", str(folder)] if is_editable else [str(folder)]
        done = locks.run("uv", "pip", "install", *options, f"--target={SITE}", *target, folder=Path("/"))
        for added in set(SITE.glob("*.dist-info")) - before:
            self._installed[folder] = importlib.metadata.PathDistribution(added)
        return None if folder in self._installed else done.stderr

    def _add_local(self, path: Path, *, is_editable: bool, extras: list[str] | None) -> None:
        """`extras` is None where a lock file has listed its dependencies already."""
        path = Path(self._moved.get(os.path.normpath(path), os.path.normpath(path)))
        if path.is_file():
            shutil.copyfile(path, WANTED / path.name)
            self._lists["pinned" if extras is None else "ranges"].append(str(WANTED / path.name))
        elif not path.is_dir() or not path.is_relative_to("/app"):
            sys.exit(f"Error: a dependency lies at {path}, outside the files of `source`. Set `source` to hold it.")
        else:
            self.add_project(path, is_editable=is_editable, extras=extras, is_needed=True)

    def add_project(self, folder: Path, *, is_editable: bool, extras: list[str] | None, is_needed: bool) -> None:
        if problem := self._install(folder, is_editable=is_editable):
            if is_needed:
                sys.exit(f"Error: the project in {folder} cannot be installed:\n{problem}")
            cause = " ".join(problem.split())[-300:]
            print(f"Warning: the project's code is in the image, but it could not be installed as a package: {cause}")
            return
        for text in (self._installed[folder].requires or []) if extras is not None else []:
            needed = Requirement(text)
            if needed.marker and not any(needed.marker.evaluate({"extra": extra}) for extra in ["", *(extras or [])]):
                continue
            needed.marker = None
            if canonicalize_name(needed.name) == canonicalize_name(self._installed[folder].name):
                if not needed.extras <= set(extras or []):  # one extra may name others
                    self.add_project(folder, is_editable=True, extras=[*(extras or []), *needed.extras], is_needed=True)
            elif needed.url and needed.url.startswith("file:"):
                path = folder / unquote(re.sub("^file:(//)?", "", needed.url))
                self._add_local(path, is_editable=False, extras=list(needed.extras))
            else:
                self._lists["ranges"].append(str(needed))

    def add_export(self, text: str, folder: Path) -> None:
        lines = [line.strip() for line in text.replace("\\\n", " ").splitlines()]
        options = [line for line in lines if line.startswith("--")]
        wanted = [line for line in lines if line and not line.startswith(("#", "--"))]
        applying = 0
        for line in wanted:
            requirement, _, marker = (part.strip() for part in line.partition(" --hash")[0].partition(" ;"))
            if marker and not Marker(marker).evaluate():
                continue
            applying += 1
            if local := _LOCAL.fullmatch(requirement):
                path = folder / (unquote(local["uri"]) if local["uri"] else local["path"])
                if path != folder:
                    self._add_local(path, is_editable=bool(local["editable"]), extras=None)
            else:  # pip takes no list in which only some have a hash, and one from git has none
                self._lists["hashed" if " --hash" in line else "pinned"].append(line.removeprefix("-e "))
        if not applying and any("python_" in line for line in wanted):
            sys.exit(
                f"Error: nothing in the lock file is for Python {sys.version.split()[0]}, which the base image has. "
                "Widen the project's Python range, or set `base_image`."
            )
        for name in ("hashed", "pinned"):
            self._lists[name] = [*options, *self._lists[name]] if self._lists[name] else []

    def write(self) -> None:
        own = {canonicalize_name(found.name) for found in self._installed.values()}
        ranges = dict.fromkeys(self._lists["ranges"])
        self._lists["ranges"] = [
            line for line in ranges if line[0] == "/" or canonicalize_name(Requirement(line).name) not in own
        ]
        for name, lines in self._lists.items():
            (WANTED / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))


def main(step: str, plan: dict[str, Any]) -> None:
    """The step `export` needs only the project's manifests, so that its slow work can be cached."""
    if plan["lock"] and not _EXPORTED.exists():
        _EXPORTED.write_text(locks.export(plan["lock"]["tool"], Path(plan["lock"]["folder"])))
    if step == "export":
        return
    WANTED.mkdir(parents=True, exist_ok=True)
    splitter = Splitter(plan["moved"])
    if plan["lock"]:
        splitter.add_export(_EXPORTED.read_text(), Path(plan["lock"]["folder"]))
    for each in plan["projects"]:
        if not each["marker"] or Marker(each["marker"]).evaluate():
            folder, extras = Path(each["folder"]), each["extras"]
            splitter.add_project(folder, is_editable=each["is_editable"], extras=extras, is_needed=each["is_needed"])
    splitter.write()


if __name__ == "__main__":
    main(sys.argv[2], json.loads(Path(sys.argv[1]).read_text()))
