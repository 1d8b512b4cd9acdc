"""Turns a recipe into an image in the engine, and that into a digest in a registry."""

import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from submitter.errors import SubmitError
from submitter.images import engine
from submitter.images.recipe import DOCKERFILE, VERTEX_PLATFORM, Recipe
from submitter.listener import Listener


def is_googles(repository: str) -> bool:
    """Whether Google's token may be sent to this repository's registry."""
    host = repository.partition("/")[0]
    return bool(re.fullmatch(r"[a-z0-9-]+-docker\.pkg\.dev|([a-z0-9-]+\.)?gcr\.io", host))


def _inspect(client: Any, name: str) -> dict[str, Any] | None:
    import docker.errors

    try:
        return dict(client.api.inspect_image(name))
    except docker.errors.NotFound:
        return None


def _new_work(events: Iterable[dict[str, Any]]) -> Iterator[str]:
    """The build's output, without its cached steps and the engine's bookkeeping."""
    step = None
    for line in (line for event in events for line in event.get("stream", "").splitlines() if line.strip()):
        if re.match(r"Step \d+/\d+ :", line):
            step = line
            continue
        if step and line != " ---> Using cache":
            yield step
        step = None
        if not line.startswith((" ---> ", "Removing intermediate container", "Successfully built")):
            yield line


def build(client: Any, recipe: Recipe, listener: Listener, *, cache: bool = True) -> str:
    """The image's local name. One that the engine has already is not built again."""
    name = f"submit/{recipe.name}:{recipe.tag}"
    with engine.explained("build the image"):
        if not cache or _inspect(client, name) is None:
            listener.note(f"Building {name}")
            with tempfile.TemporaryFile() as context:
                recipe.write_context(context)
                stream = client.api.build(
                    fileobj=context,
                    custom_context=True,
                    dockerfile=DOCKERFILE,
                    tag=name,
                    buildargs=recipe.arguments,
                    platform=recipe.platform,
                    network_mode=engine.network(client),
                    nocache=not cache,
                    rm=True,
                    forcerm=True,
                    decode=True,
                )
                for line in _new_work(engine.checked(stream, "build the image")):
                    listener.output(line)
        found = _inspect(client, name) or {}
    if (user := (found.get("Config") or {}).get("User") or "0").partition(":")[0] not in ("0", "root"):
        listener.note(
            f"Warning: the image runs as {user}, but only root can write Vertex's metric file. Add `USER root`."
        )
    built_for = f"{found.get('Os')}/{found.get('Architecture')}"
    if recipe.platform == VERTEX_PLATFORM and built_for != VERTEX_PLATFORM:
        raise SubmitError(
            f"the image came out as {built_for}, and Vertex runs only {VERTEX_PLATFORM}. "
            "Use a base image that exists for amd64."
        )
    return name


def pull(client: Any, image: str, listener: Listener) -> None:
    with engine.explained(f"pull {image}"):
        if _inspect(client, image) is None:
            listener.note(f"Pulling {image}")
            for event in engine.checked(client.api.pull(image, stream=True, decode=True), f"pull {image}"):
                _show_progress(event, listener)


def _show_progress(event: dict[str, Any], listener: Listener) -> None:
    detail = event.get("progressDetail") or {}
    if detail.get("total"):
        listener.transfer(
            f"layer {event.get('id')}", min(detail.get("current", 0), detail["total"] - 1), detail["total"]
        )
    elif event.get("status") in ("Pushed", "Pull complete"):
        listener.transfer(f"layer {event.get('id')}", 1, 1)


def _in_registry(client: Any, name: str, login: dict[str, str] | None) -> str | None:
    import docker.errors

    with engine.explained(f"look for {name}"):
        try:
            return str(client.api.inspect_distribution(name, auth_config=login)["Descriptor"]["digest"])
        except docker.errors.APIError:
            return None  # absent, or a refusal that the push will explain


def _push(client: Any, target: str, tag: str, login: dict[str, str] | None, listener: Listener) -> str:
    digest = None
    with engine.explained(f"push {target}"):
        stream = client.api.push(target, tag, stream=True, decode=True, auth_config=login)
        for event in engine.checked(stream, f"push {target}"):
            _show_progress(event, listener)
            # The containerd image store gives the digest only in a status line.
            stated = re.search(r"digest: (sha256:[0-9a-f]{64})", event.get("status", ""))
            digest = event.get("aux", {}).get("Digest") or (stated and stated[1]) or digest
    if not digest:
        raise SubmitError(f"the push of {target} ended without a digest, so it may be incomplete. Try again.")
    return str(digest)


def publish(
    client: Any,
    recipe: Recipe,
    repository: str,
    google_token: Callable[[], str],
    listener: Listener,
    *,
    cache: bool = True,
) -> str:
    """The image's URI with its digest. One that the registry has already is neither built nor pushed."""
    target = f"{repository}/{recipe.name}"

    def login() -> dict[str, str] | None:
        """Asked afresh each time, since a build can outlast a token. Other registries use Docker's own sign-in."""
        return {"username": "oauth2accesstoken", "password": google_token()} if is_googles(repository) else None

    if cache and (digest := _in_registry(client, f"{target}:{recipe.tag}", login())):
        listener.note(f"The registry already has {target}:{recipe.tag}")
        return f"{target}@{digest}"
    name = build(client, recipe, listener, cache=cache)
    with engine.explained("tag the image"):
        client.api.tag(name, target, recipe.tag)
    listener.note(f"Pushing {target}:{recipe.tag}")
    try:
        return f"{target}@{_push(client, target, recipe.tag, login(), listener)}"
    except SubmitError as error:
        if not re.search("denied|unauthorized|credentials|authentication", str(error), re.IGNORECASE):
            raise
        host = repository.partition("/")[0]
        fix = (
            "You need roles/artifactregistry.writer there." if is_googles(repository) else f"Run `docker login {host}`."
        )
        raise SubmitError(f"{error}\n{fix}") from error
