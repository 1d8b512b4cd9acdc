"""Turns a recipe into an image in the engine, and that into a digest in a registry."""

import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from submitter.errors import SubmitError
from submitter.images import cuda_fit, engine
from submitter.images.recipe import DOCKERFILE, VERTEX_PLATFORM, Recipe
from submitter.listener import Listener

Login = dict[str, str] | None  # None leaves it to Docker's own sign-in
_NOT_SIGNED_IN = re.compile("unauthorized|unauthenticated|authentication|invalid.token", re.IGNORECASE)
_LARGE_LAYER = 2**20


def is_googles(repository: str) -> bool:
    """Whether Google's token may be sent to this repository's registry."""
    host = repository.partition("/")[0]
    return bool(re.fullmatch(r"[a-z0-9-]+-docker\.pkg\.dev|([a-z0-9-]+\.)?gcr\.io", host))


def fresh_login(repository: str, google_token: Callable[[], str]) -> Login:
    return {"username": "oauth2accesstoken", "password": google_token()} if is_googles(repository) else None


def _inspect(client: Any, name: str) -> dict[str, Any] | None:
    import docker.errors

    try:
        return dict(client.api.inspect_image(name))
    except docker.errors.NotFound:
        return None


def new_work(lines: Iterable[str]) -> Iterator[str]:
    """The build's output, without its cached steps and the engine's bookkeeping."""
    step = None
    for line in filter(str.strip, lines):
        if re.match(r"Step \d+/\d+ :", line):
            step = line
            continue
        if step and line != " ---> Using cache":
            yield step
        step = None
        if not line.startswith((" ---> ", "Removing intermediate container", "Successfully built")):
            yield line


def _new_work(events: Iterable[dict[str, Any]]) -> Iterator[str]:
    return new_work(line for event in events for line in event.get("stream", "").splitlines())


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
            "Use a base image that exists for amd64, or `--set builder=cloud`."
        )
    cuda_fit.look_inside(client, name, recipe)
    cuda_fit.warn(recipe, listener)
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


def digest_in_registry(client: Any, name: str, login: Login) -> str | None:
    import docker.errors

    with engine.explained(f"look for {name}"):
        try:
            return str(client.api.inspect_distribution(name, auth_config=login)["Descriptor"]["digest"])
        except docker.errors.APIError:
            return None  # absent, or a refusal that the push will explain


def _push_as(client: Any, image: str, target: str, tag: str, login: Login, listener: Listener) -> str:
    digest = None
    with engine.explained(f"push {target}"):
        client.api.tag(image, target, tag)
        stream = client.api.push(target, tag, stream=True, decode=True, auth_config=login)
        for event in engine.checked(stream, f"push {target}"):
            _show_progress(event, listener)
            # The containerd image store gives the digest only in a status line.
            stated = re.search(r"digest: (sha256:[0-9a-f]{64})", event.get("status", ""))
            digest = event.get("aux", {}).get("Digest") or (stated and stated[1]) or digest
    if not digest:
        raise SubmitError(f"the push of {target} ended without a digest, so it may be incomplete. Try again.")
    return str(digest)


def _stages(client: Any, name: str) -> list[str]:
    """The images that the build left after each step that added much, oldest first."""
    with engine.explained("list the image's layers"):
        history = client.api.history(name)
    return [step["Id"] for step in reversed(history) if step["Size"] > _LARGE_LAYER and step["Id"] != "<missing>"]


def _push_with_fresh_tokens(
    client: Any, name: str, target: str, tag: str, login: Callable[[], Login], listener: Listener
) -> str:
    """Docker takes one token for a whole push, and Google's last an hour.

    It also sends five layers at once, so on a slow line none may be through in time, however often the push is
    repeated. Pushing each stage of the build in turn gives every layer the whole line and a token of its own.
    """
    first_login = login()
    try:
        return _push_as(client, name, target, tag, first_login, listener)
    except SubmitError as error:
        if not first_login or not _NOT_SIGNED_IN.search(str(error)):
            raise
    listener.note("The registry no longer takes the token. Signing in again for each layer that is left.")
    for number, stage in enumerate(_stages(client, name), 1):
        _push_as(client, stage, target, f"{tag}-part{number}", login(), listener)
    return _push_as(client, name, target, tag, login(), listener)


def push(client: Any, name: str, target: str, tag: str, login: Callable[[], Login], listener: Listener) -> str:
    """The digest of the pushed image."""
    listener.note(f"Pushing {target}:{tag}")
    try:
        return _push_with_fresh_tokens(client, name, target, tag, login, listener)
    except SubmitError as error:
        is_denied = "denied" in str(error).lower()
        if not is_googles(target) and (is_denied or _NOT_SIGNED_IN.search(str(error)) or "credentials" in str(error)):
            raise SubmitError(f"{error}\nRun `docker login {target.partition('/')[0]}`.") from error
        if is_denied:
            raise SubmitError(f"{error}\nYou need roles/artifactregistry.writer there.") from error
        raise SubmitError(f"{error}\nThe layers that arrived are kept, so trying again sends only the rest.") from error
