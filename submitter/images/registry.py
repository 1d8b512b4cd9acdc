"""Signing in to a registry, and asking it for an image's digest over its own HTTP API, with no Docker engine."""

import re
from collections.abc import Callable

from submit_trainer.runtime.storage import is_loopback
from submitter.errors import SubmitError

Login = dict[str, str] | None  # None leaves it to Docker's own sign-in
_TIMEOUT = 5
_MANIFESTS = (
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
)


class NeedsLogin(SubmitError):
    """The registry serves nobody who is not signed in."""


def is_googles(repository: str) -> bool:
    """Whether Google's token may be sent to this repository's registry."""
    host = repository.partition("/")[0]
    return bool(re.fullmatch(r"[a-z0-9-]+-docker\.pkg\.dev|([a-z0-9-]+\.)?gcr\.io", host))


def fresh_login(repository: str, google_token: Callable[[], str]) -> Login:
    return {"username": "oauth2accesstoken", "password": google_token()} if is_googles(repository) else None


def digest_of(image: str, tag: str, login: Login) -> str | None:
    """None if the image is absent, or the registry does not say."""
    import requests

    host, _, path = image.partition("/")
    scheme = "http" if is_loopback(f"http://{host}") else "https"  # as Docker does
    try:
        reply = requests.head(
            f"{scheme}://{host}/v2/{path}/manifests/{tag}",
            headers={"Accept": ", ".join(_MANIFESTS)},
            auth=(login["username"], login["password"]) if login else None,
            timeout=_TIMEOUT,
        )
    except requests.RequestException:
        return None
    if reply.status_code == 401 and not login:
        raise NeedsLogin(f"{host} needs a login.")
    return reply.headers.get("Docker-Content-Digest") if reply.ok else None
