"""Every source of a metric. The wrapper and the config's model both read this list, so it imports none of them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SourceType:
    implementation: str  # MODULE:CLASS of its `Source`, in this package
    description: str  # of its key, for the config's schema
    hears_output: bool = False  # it reads what the program prints; otherwise it reads files


# By the key that chooses each in a config.
SOURCES = {
    "pattern": SourceType(
        "printed:Printed",
        "A regular expression for a printed line. Its first group, or the one named `value`, holds the number.",
        hears_output=True,
    ),
    "file": SourceType(
        "written:Written", "A JSON, JSON-lines or CSV file in the working folder. It may hold * and **."
    ),
    "tensorboard": SourceType("events:Events", "A scalar's tag in the event files."),
}
