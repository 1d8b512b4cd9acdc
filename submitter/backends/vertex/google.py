"""Google's clients, all over REST, with one set of credentials and one optional endpoint."""

import configparser
import os
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from submit_trainer.storage import is_loopback
from submitter.errors import InputError, SubmitError

SIGN_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."


def endpoint() -> str | None:
    chosen = os.environ.get("SUBMIT_API_ENDPOINT", "").rstrip("/")
    if chosen and not chosen.startswith("https://") and not is_loopback(chosen):
        raise InputError(f"SUBMIT_API_ENDPOINT must be https://, or http:// on loopback, not {chosen!r}.")
    return chosen or None


def default_project() -> str | None:
    """From the environment or gcloud's own settings file."""
    if named := os.environ.get("GOOGLE_CLOUD_PROJECT") or os.environ.get("CLOUDSDK_CORE_PROJECT"):
        return named
    folder = Path(os.environ.get("CLOUDSDK_CONFIG") or "~/.config/gcloud").expanduser()
    settings = configparser.ConfigParser(interpolation=None)
    try:
        active = os.environ.get("CLOUDSDK_ACTIVE_CONFIG_NAME") or (folder / "active_config").read_text().strip()
        settings.read(folder / "configurations" / f"config_{active}")
    except (OSError, configparser.Error):
        return None
    return settings.get("core", "project", fallback=None)


def need_project(project: str | None) -> str:
    if found := project or default_project():
        return found
    raise InputError("Vertex needs a project. Pass --project, or set one with `gcloud config set project`.")


@cache
def _default_credentials() -> Any:
    import google.auth

    try:
        return google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])[0]
    except google.auth.exceptions.DefaultCredentialsError as error:
        raise SubmitError(f"no Google credentials were found. {SIGN_IN}") from error


class Google:
    def __init__(self, project: str, region: str) -> None:
        self.project = project
        self.region = region
        self.parent = f"projects/{project}/locations/{region}"

    @cached_property
    def credentials(self) -> Any:
        from google.auth.credentials import AnonymousCredentials

        return AnonymousCredentials() if is_loopback(endpoint() or "") else _default_credentials()

    def _options(self, host: str | None = None) -> dict[str, Any]:
        address = endpoint() or host
        return {
            "credentials": self.credentials,
            "client_options": {"api_endpoint": address} if address else None,
        }

    @cached_property
    def jobs(self) -> Any:
        from google.cloud.aiplatform_v1 import JobServiceClient

        return JobServiceClient(transport="rest", **self._options(f"{self.region}-aiplatform.googleapis.com"))

    @cached_property
    def storage(self) -> Any:
        from google.cloud.storage import Client

        return Client(project=self.project, **self._options())

    @cached_property
    def logging(self) -> Any:
        from google.cloud.logging_v2 import Client

        return Client(project=self.project, _use_grpc=False, **self._options())

    @cached_property
    def registry(self) -> Any:
        from google.cloud.artifactregistry_v1 import ArtifactRegistryClient

        return ArtifactRegistryClient(transport="rest", **self._options())

    @cached_property
    def notebooks(self) -> Any:
        try:
            from google.cloud.notebooks_v2 import NotebookServiceClient
        except ImportError as error:
            raise SubmitError(
                "notebooks need this project's `notebooks` extra: pip install google-cloud-notebooks"
            ) from error
        return NotebookServiceClient(transport="rest", **self._options())

    def token(self) -> str:
        """An access token, for signing in to Google's registries."""
        from google.auth.exceptions import GoogleAuthError
        from google.auth.transport.requests import Request

        if is_loopback(endpoint() or ""):
            raise InputError(
                "SUBMIT_API_ENDPOINT is on loopback, so there is no token for Google's registry. "
                "Set `repository` to another registry, or pass --image."
            )
        try:
            self.credentials.refresh(Request())
        except GoogleAuthError as error:
            raise SubmitError(f"Google refused your credentials: {error}. {SIGN_IN}") from error
        return str(self.credentials.token)
