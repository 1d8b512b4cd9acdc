"""The image builders, by the name that the `builder` key takes. `auto` tries them in this order.

Each is an `images.base.Builder`. They are named here, and not imported, so that a config is checked without them.
"""

from typing import TYPE_CHECKING, Literal

BUILDERS = {
    "docker": "submitter.images.docker_builder:DockerBuilder",
    "cloud": "submitter.images.cloud_build:CloudBuilder",
}

if TYPE_CHECKING:  # a type checker takes only a Literal that is spelt out
    BuilderKey = str
else:
    BuilderKey = Literal["auto", *BUILDERS]
