"""The steps that put a user's project on top of our image. An edit to the code changes only the last layer."""

import json
import re
import shlex
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from submit_trainer.runtime.adapter.templates import names_in
from submitter import paths
from submitter.images import requirement_files
from submitter.images.requirement_files import LocalProject, RequirementFiles
from submitter.job.model import Job
from submitter.projects import console_scripts, declarations
from submitter.projects.declarations import MANIFESTS, text_of

Files = dict[str, Path | bytes]
CODE = "source"  # the context's folder that becomes /app
_TOOLS = {"uv": "uv==0.13.15 packaging", "poetry": "poetry==2.5.3 poetry-plugin-export==1.10.1"}
_LOCKS = ("uv.lock", "poetry.lock")
_APT = "sh /opt/submit/apt-install.sh"
_SPLIT = "/opt/tools/bin/python -I -u -m submit_trainer.building.project"
_WANTED = "/opt/submit/wanted"
_ALWAYS_THERE = ("python", "python3", "sh")


class UserLayers:
    def __init__(self, job: Job, flavour: str, select: Callable[[Path], dict[str, Path]]) -> None:
        """`select` gives the files of a folder that may go into an image."""
        self._job, self._flavour, self._select = job, flavour, select
        self._source = Path(job.source) if job.source else None
        self._declared = declarations.read(job)
        self._commands = [pool.command for pool in job.replica_pools() if pool.command and pool.image == flavour]
        code = select(self._source) if self._source else {}
        self.files: Files = {f"{CODE}/{name}": path for name, path in code.items()}
        self._requirements = RequirementFiles(job.source)
        self._read_declarations()
        self.files |= self._requirements.files

    def _read_declarations(self) -> None:
        kind, file, projects = self._declared.kind, self._declared.file, self._requirements.projects
        if file and kind == "requirements":
            self._requirements.add_file(file)
        elif file and kind == "project":
            listed = declarations.checked_table(file).get("project", {}) if file.suffix == ".toml" else {}
            is_static = listed and "dependencies" not in listed.get("dynamic", [])
            if is_static:
                self._requirements.add_lines(listed.get("dependencies", []), file)
            else:
                projects.append(LocalProject(file.parent))
        elif self._source and (self._source / "pyproject.toml").is_file():
            declarations.checked_table(self._source / "pyproject.toml")
        if (
            self._source
            and self._wants_installing(self._source)
            and all(each.folder != self._source for each in projects)
        ):
            projects.append(LocalProject(self._source, extras=None, is_needed=False))

    def _wants_installing(self, source: Path) -> bool:
        """As its own tool would. Beside a requirements file, only a command of its own calls for that."""
        pyproject = source / "pyproject.toml"
        if not self._commands or not declarations.is_project(source):
            return False
        if self._declared.kind in ("requirements", "none"):
            manifests = "".join(text_of(source / name) for name in MANIFESTS)
            words = {word for command in self._commands for text in command for word in text.split()}
            named = (
                word
                for word in words - set(_ALWAYS_THERE)
                if re.search(rf"{re.escape(word)}[\"']? *=|/{re.escape(word)}[\"']", manifests)
            )
            return console_scripts.may_have_some(source) and any(named)
        tools = declarations.table(pyproject, "tool")
        is_no_package = False in (tools.get("poetry", {}).get("package-mode"), tools.get("uv", {}).get("package"))
        is_package = (
            declarations.table(pyproject, "build-system") or "poetry" in tools or console_scripts.may_have_some(source)
        )
        return bool(is_package) and not is_no_package

    def _place(self, folder: Path) -> str:
        """Where a project will be in the image. One that lies outside the source, or is ignored there, is added."""
        inside = folder.relative_to(self._source) if self._source and folder.is_relative_to(self._source) else None
        place = Path(CODE, inside or Path(".submit/projects", folder.name))
        if not any(f"{place}/{name}" in self.files for name in MANIFESTS):
            self.files |= {f"{place}/{name}": path for name, path in self._select(folder).items()}
        manifests = [folder / name for name in (*MANIFESTS, *_LOCKS) if (folder / name).is_file()]
        archives = re.findall(r"""["']([^"':\n]+\.(?:whl|tar\.gz))["']""", "".join(map(text_of, manifests)))
        needed = [*manifests, *(folder / name for name in archives if ".." not in name and (folder / name).is_file())]
        self.files |= {
            f"{place}/{path.relative_to(folder)}": path.resolve() for path in needed if path.is_relative_to(folder)
        }
        return str("/app" / place.relative_to(CODE))

    def _uses_git(self) -> bool:
        folders = [each.folder for each in self._requirements.projects] + (
            [self._declared.file.parent] if self._declared.file else []
        )
        texts = [text.decode() for text in self._requirements.files.values() if isinstance(text, bytes)]
        texts += [text_of(folder / name) for folder in folders for name in (*MANIFESTS, *_LOCKS)]
        return any(re.search(r"""git\+\w+://|git\+git@|\bgit *= *["']""", text) for text in texts)

    def _system_steps(self, *, installs_packages: bool) -> list[str]:
        # LightGBM and others need OpenMP's library, and their wheels do not bring it.
        usual = [
            *(["libgomp1"] if installs_packages else []),
            *(["git", "ca-certificates"] if self._uses_git() else []),
        ]
        steps = (
            [f"RUN {_APT} {' '.join(usual)} || echo 'Warning: going on without {' and '.join(usual)}.'"]
            if usual
            else []
        )
        return steps + ([f"RUN {_APT} {shlex.join(self._job.system_packages)}"] if self._job.system_packages else [])

    def _project_stage(self) -> list[str]:
        """It leaves the project's dependencies in one folder, and its code, installed, in /app."""
        kind, file = self._declared.kind, self._declared.file
        lock = {"tool": kind, "folder": self._place(file.parent)} if file and kind in _TOOLS else None
        projects = [asdict(each) | {"folder": self._place(each.folder)} for each in self._requirements.projects]
        self.files["project.json"] = json.dumps({"lock": lock, "projects": projects}).encode()
        tools = " ".join(_TOOLS.values()) if kind == "poetry" else _TOOLS["uv"]
        steps = [
            "FROM system AS project",
            "RUN sh /opt/submit/make-venv.sh /opt/tools",
            f"RUN PIP_CONSTRAINT=/dev/null /opt/tools/bin/python -I -m pip install --quiet {tools}",
            "COPY project.json /opt/tools/",
        ]
        if (
            lock
            and file
            and kind == "poetry"
            and not re.search(r"\bpath *=|file:", text_of(file.with_name("pyproject.toml")))
        ):
            manifests = [file.with_name(name) for name in ("pyproject.toml", "poetry.lock")]
            self.files |= {f"manifests/{path.name}": path.resolve() for path in manifests if path.is_file()}
            steps += [
                f"COPY {json.dumps(['manifests', lock['folder']])}",
                f"RUN {_SPLIT} export /opt/tools/project.json || true",
            ]
        return [*steps, f"COPY {CODE} /app", f"RUN {_SPLIT} split /opt/tools/project.json"]

    def _install_steps(self, *, has_stage: bool) -> list[str]:
        """The built-in trainer runs on our Python, so with no command of the user's they go there."""
        python = "python" if self._commands else "/opt/submit/bin/python"
        pip, steps, lists, locked = f"PIP_BREAK_SYSTEM_PACKAGES=1 {python} -m pip install", [], [], []
        if any(name.startswith(f"{requirement_files.FOLDER}/") for name in self._requirements.files):
            steps.append(f"COPY {requirement_files.FOLDER} /opt/submit/{requirement_files.FOLDER}")
        if has_stage:
            steps.append(f"COPY --from=project {_WANTED} {_WANTED}")
            locked = [
                f"{{ [ ! -s {_WANTED}/{name}.txt ] || {pip} --no-deps -r {_WANTED}/{name}.txt; }}"
                for name in ("hashed", "pinned")
            ]
            lists.append(f"{_WANTED}/ranges.txt")
        if requirement_files.TOP in self._requirements.files:
            steps.append(f"COPY {requirement_files.TOP} /opt/submit/")
            lists.append(f"/opt/submit/{requirement_files.TOP}")
        if not lists:
            return []
        resolved = f"{pip} {' '.join(f'-r {path}' for path in lists)}"
        resolved = (
            resolved
            if requirement_files.TOP in self._requirements.files
            else f"{{ [ ! -s {lists[0]} ] || {resolved}; }}"
        )
        last = [
            f"sh /opt/submit/register-cuda.sh {python}",
            "cp /opt/submit/users-packages.pth /opt/submit/lib/python*/site-packages",
        ]
        steps.append(f"RUN {' && '.join([*locked, resolved, *last])}")
        if self._flavour != "cpu":
            # The requirements may have replaced CUDA wheels. It only warns, since they may be for another framework.
            steps.append(f"RUN {python} -P -m submit_trainer.cuda_check --warn {self._flavour}")
        return steps

    def _stand_ins(self) -> list[str]:
        """Last on the path, so that a real uv or Poetry among the requirements comes first."""
        text = " ".join(word for command in self._commands for word in command)
        tools = [tool for tool in _TOOLS if re.search(rf"\b{tool} run\b", text)]
        if tools:
            self.files["project-run"] = (paths.bundled("containers") / "project-run").read_bytes()
        return [
            step
            for tool in tools
            for step in (f"COPY project-run /opt/submit/bin/{tool}", f"RUN chmod 755 /opt/submit/bin/{tool}")
        ]

    def _code_steps(self, *, has_stage: bool) -> list[str]:
        if not any(name.startswith(f"{CODE}/") for name in self.files):
            return []
        # A Docker trial runs as the user, and saves files where it stands.
        steps = ["RUN mkdir -p /app && chmod 777 /app", "WORKDIR /app"]
        if self._source and declarations.has_src_layout(self._source):
            steps.append("ENV PYTHONPATH=/app/src${PYTHONPATH:+:$PYTHONPATH}")
        elif f"{CODE}/pyproject.toml" in self.files and f"{CODE}/src/__init__.py" in self.files:
            # Last on the path, where src/datasets cannot hide the library of that name.
            steps.append("RUN echo /app/src > $(echo /opt/submit/lib/python*/site-packages)/src.pth")
        if not has_stage:
            return [*steps, f"COPY {CODE} /app"]
        return [*steps, "ENV PATH=/app/.submit/site/bin:${PATH}", "COPY --from=project /app /app"]

    def _command_checks(self) -> list[str]:
        """A command that is not there would end each paid trial with status 127."""
        may_move = any("PATH" in pool.env for pool in self._job.replica_pools())
        names = {
            command[0]
            for command in self._commands
            if re.fullmatch(r"[-\w.]+", command[0]) and not names_in(command[0])
        }
        problem = "Error: the image has no command {}. Add its package to the requirements or to system_packages."
        return [
            f"RUN command -v {name} >/dev/null || {{ echo '{problem.format(name)}'; exit 1; }}"
            for name in sorted(names - set(_ALWAYS_THERE))
            if not may_move
        ]

    def steps(self) -> str:
        """The rest of the Dockerfile. `files` is whole once this has been called."""
        has_stage = bool(self._requirements.projects) or self._declared.kind in _TOOLS
        install = self._install_steps(has_stage=has_stage)
        steps = self._system_steps(installs_packages=bool(install))
        if has_stage:
            steps = ["FROM ours AS system", *steps, *self._project_stage(), "FROM system"]
        steps += [*install, *self._stand_ins(), *self._code_steps(has_stage=has_stage), *self._command_checks()]
        return "".join(f"{step}\n" for step in steps)
