"""What `publishing` asks of a builder. A new one is a subclass, and a line in `job.builders.BUILDERS`."""

from abc import ABC, abstractmethod

from submitter.google.clients import Google
from submitter.images import registry
from submitter.images.recipe import Recipe
from submitter.listener import Listener

QUICK_SECONDS = 3  # for a question that is asked before every job


class Builder(ABC):
    """Turns a recipe into an image in a registry. Only `publish` may take long or cost money."""

    title: str
    """What messages call it."""
    merit = "it comes first"
    """Why `auto` takes it, where no other was passed over."""

    def obstacle(self) -> str | None:
        """Why `auto` should pass it over. A builder that the config names is not asked."""
        return None

    def require(self) -> None:  # noqa: B027
        """Raises if it cannot build. It is called once an image is known to be missing, before the price is shown."""

    def describe(self, why: str, images: int) -> str:
        """The line for the price prompt: who builds this many images, why, and at what cost."""
        return f"Image:      built by {self.title} ({why})"

    def find(self, target: str, tag: str, login: registry.Login) -> str | None:
        """The image's digest, if a registry other than Artifact Registry has it already.

        Raises `registry.NeedsLogin` if the builder could not push there.
        """
        return registry.digest_of(target, tag, login)

    @abstractmethod
    def publish(
        self, google: Google, recipe: Recipe, target: str, bucket: str, listener: Listener, *, cache: bool
    ) -> str:
        """Builds `target:recipe.tag`, pushes it, and returns its digest. The bucket is for what it must upload."""
