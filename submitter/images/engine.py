"""The Docker engine, and its errors in plain words."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from submitter.errors import SubmitError
from submitter.listener import Listener

# A build step or a layer's upload can be silent for a long time.
_TIMEOUT = 1800


class NoEngine(SubmitError):
    """Nothing answers at Docker's address, or this user may not ask."""


def connect(seconds: int = 15) -> Any:
    import docker

    try:
        client = docker.from_env(timeout=seconds)
        client.ping()
    except (docker.errors.DockerException, OSError) as error:
        denied = "Permission denied" in str(error) or "PermissionError" in str(error)
        fix = "Add your user to the docker group" if denied else "Install and start Docker, or set DOCKER_HOST"
        raise NoEngine(
            f"no Docker engine answers. {fix}. Without one, `--backend local` runs a job here, and Cloud Build "
            "builds its image for Vertex (`builder: auto` or `cloud`, in `train` or `build --push`)."
        ) from error
    client.api.timeout = _TIMEOUT
    return client


def platform(client: Any) -> str:
    """What the engine runs without emulation, such as linux/arm64."""
    with explained("describe itself"):
        version = client.version()
    return f"{version.get('Os')}/{version.get('Arch')}"


def network(client: Any) -> str | None:
    """The host's network where the engine has no bridge; otherwise its default."""
    return None if any(found["Name"] == "bridge" for found in client.api.networks()) else "host"


@contextlib.contextmanager
def explained(action: str) -> Iterator[None]:
    import docker.credentials.errors
    import docker.errors
    from urllib3.exceptions import HTTPError

    try:
        yield
    except docker.errors.APIError as error:
        raise SubmitError(f"Docker could not {action}: {error.explanation or error}") from error
    except (docker.errors.DockerException, docker.credentials.errors.StoreError, OSError, HTTPError) as error:
        if isinstance(error, docker.credentials.errors.StoreError) or "redential" in str(error):
            raise SubmitError(
                f"a Docker credential helper is broken: {error}. Install it, or take it out of credHelpers "
                "and credsStore in ~/.docker/config.json."
            ) from error
        raise SubmitError(f"Docker could not {action}: {error}") from error


def checked(stream: Iterable[dict[str, Any]], action: str) -> Iterator[dict[str, Any]]:
    """The engine answers 200 and reports failure later, inside the stream."""
    for event in stream:
        if "errorDetail" in event or "error" in event:
            message = (event.get("errorDetail") or {}).get("message") or event.get("error")
            raise SubmitError(f"Docker could not {action}: {message}")
        yield event


def show_progress(event: dict[str, Any], listener: Listener) -> None:
    detail = event.get("progressDetail") or {}
    if detail.get("total"):
        listener.transfer(
            f"layer {event.get('id')}", min(detail.get("current", 0), detail["total"] - 1), detail["total"]
        )
    elif event.get("status") in ("Pushed", "Pull complete"):
        listener.transfer(f"layer {event.get('id')}", 1, 1)
