"""Files that are either local or in Cloud Storage."""

import fnmatch
import functools
import ipaddress
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from submit_trainer.runtime import environment
from submit_trainer.runtime.errors import InputError, TrainerError
from submit_trainer.runtime.objects import Objects, is_uri, split

_TIMEOUT = 120
_PAUSE_SECONDS = 5
T = TypeVar("T")


def join(location: str, *parts: str) -> str:
    return "/".join([location.rstrip("/"), *parts])


def is_loopback(endpoint: str) -> bool:
    """Whether this is a plain-HTTP address on this machine, which never gets credentials."""
    url = urlsplit(endpoint)
    try:
        local = url.hostname == "localhost" or ipaddress.ip_address(url.hostname or "").is_loopback
    except ValueError:
        return False
    return local and url.scheme == "http"


@functools.cache
def client() -> Any:
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.storage import Client

    endpoint = os.environ.get("SUBMIT_API_ENDPOINT") or os.environ.get("STORAGE_EMULATOR_HOST") or ""
    return Client(
        # On Vertex the code runs in a project of Google's, so the user's has to be named.
        project=os.environ.get("CLOUD_ML_PROJECT_ID") or None,
        credentials=AnonymousCredentials() if is_loopback(endpoint) else None,
        client_options={"api_endpoint": endpoint.rstrip("/")} if endpoint else None,
    )


def _is_outage(error: Exception) -> bool:
    from google.api_core.exceptions import RetryError
    from google.cloud.storage.retry import DEFAULT_RETRY

    return isinstance(error, RetryError) or bool(DEFAULT_RETRY._predicate(error))


def _explained(action: str, call: Callable[[], T]) -> T:
    from google.api_core.exceptions import GoogleAPIError
    from google.auth.exceptions import GoogleAuthError

    deadline = time.monotonic() + int(os.environ.get(environment.STORAGE_PATIENCE) or 0)
    while True:
        try:
            return call()
        except (GoogleAPIError, GoogleAuthError, OSError) as error:
            if time.monotonic() >= deadline or not _is_outage(error):
                raise TrainerError(f"cannot {action}: {error}") from error
            print(f"Still trying to {action}: {error}", file=sys.stderr, flush=True)
        time.sleep(_PAUSE_SECONDS)


def _objects() -> Objects:
    return Objects(_explained("reach Cloud Storage", client), _explained, timeout=_TIMEOUT)


def _visible(relative: str) -> bool:
    # Spark leaves _SUCCESS beside its output, and Excel a ~$ lock file.
    return not any(part.startswith((".", "_", "~$")) for part in relative.split("/"))


def walk(folder: str) -> Iterator[str]:
    """Every file below a local folder, in a fixed order and through links, except those that lead back up."""
    for parent, children, files in os.walk(folder, followlinks=True):
        here = Path(parent).resolve()
        children[:] = [name for name in sorted(children) if not here.is_relative_to(Path(parent, name).resolve())]
        yield from filter(os.path.isfile, (os.path.join(parent, name) for name in sorted(files)))


def find(location: str, pattern: str | None = None) -> list[str]:
    """The files at a location, in name order: one file, a whole folder, or the matches of a pattern."""
    target = (join(location, pattern) if pattern else location).rstrip("/")
    is_pattern = any(mark in target for mark in "*?[") and not os.path.exists(target)
    folder = target
    while is_pattern and any(mark in folder for mark in "*?[") and not os.path.isdir(folder):
        folder = folder.rpartition("/")[0]
    if is_uri(target):
        bucket, blobs = split(folder)[0], _objects().starting_with(folder)
        names = [f"gs://{bucket}/{blob.name}" for blob in blobs if not blob.name.endswith("/")]
    elif os.path.isfile(target):
        return [target]
    else:
        folder, target = os.path.abspath(folder), os.path.abspath(target)
        names = list(walk(folder))
    if target in names:
        return [target]
    inside = [name for name in names if name.startswith(folder + "/") and _visible(name[len(folder) + 1 :])]
    tail = target[len(folder) :]
    found = sorted(name for name in inside if not is_pattern or fnmatch.fnmatchcase(name[len(folder) :], tail))
    if not found:
        raise InputError(f"there is no file at {target}. Check --data-input-path and --data-name.")
    return found


def find_data(input_path: str | None, name: str | None) -> list[str]:
    """The files that --data-input-path and --data-name point at; either may stand alone."""
    return find(input_path, name) if input_path else find(name or ".")


def localise(location: str, scratch: Path) -> Path:
    """A local path to one file, downloaded into `scratch` if need be."""
    if not is_uri(location):
        return Path(location)
    path = scratch.joinpath(*(part for part in location.removeprefix("gs://").split("/") if part != ".."))
    path.parent.mkdir(parents=True, exist_ok=True)
    _objects().download(location, path)
    return path


def copy_down(uri: str, folder: Path) -> None:
    """Every object under a URI, into a local folder."""
    uri = uri.rstrip("/") + "/"
    prefix = split(uri)[1]
    for blob in _objects().starting_with(uri):
        name = blob.name.removeprefix(prefix)
        if name and not name.endswith("/") and ".." not in name.split("/"):
            path = folder / name.lstrip("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            _objects().download(uri + name, path)


def exists(location: str) -> bool:
    return _objects().exists(location) if is_uri(location) else os.path.exists(location)


def put(path: Path, location: str) -> None:
    """Copy a file so that a reader sees all of it or none."""
    if is_uri(location):
        _objects().upload(path, location)
        return
    target = Path(location)
    partial = target.with_name(f".{target.name}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, partial)
        partial.replace(target)
    except OSError as error:
        raise TrainerError(f"cannot write {location}: {error}") from error


def remove(location: str) -> None:
    if is_uri(location):
        _objects().delete(location)
    else:
        os.unlink(location)
