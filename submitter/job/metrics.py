"""Where a metric comes from, for a program that does not report it through hypertune."""

from typing import Self

from pydantic import Field, field_validator, model_validator

from submitter.job.fields import ConfigModel

_SOURCES = ("pattern", "file", "tensorboard")


class Metric(ConfigModel):
    pattern: str | None = Field(None, min_length=1, max_length=1000)
    """A regular expression for a printed line. Its first group, or the one named `value`, holds the number."""
    file: str | None = Field(None, min_length=1)
    """A JSON, JSON-lines or CSV file in the working folder. It may hold * and **."""
    key: str | None = Field(None, min_length=1)
    """The file's column, or its key, with a dot for each level. Default: the metric's name."""
    tensorboard: str | None = Field(None, min_length=1)
    """A scalar's tag in the event files."""

    @field_validator("pattern")
    @classmethod
    def _finds_a_number(cls, pattern: str) -> str:
        import regex

        from submit_trainer.runtime.metrics.printed import is_too_large, value_group

        if is_too_large(pattern):
            raise ValueError("repeats something too many times. Use + or * instead of so large a count")
        try:
            compiled = regex.compile(pattern)
        except (regex.error, RecursionError, OverflowError) as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        if value_group(compiled) is None:
            raise ValueError(r"has no group for the number. Put it in parentheses, as in 'loss: (\S+)'")
        if "\b" in pattern:
            raise ValueError(r"holds a backspace, which is what \b means in double quotes. Use single quotes")
        if "\n" in pattern.rstrip("\n"):
            raise ValueError("holds a line break, but it is tried on one line at a time")
        return pattern.rstrip("\n")  # which a YAML block ends with

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(getattr(self, source) is not None for source in _SOURCES) != 1:
            raise ValueError(f"needs exactly one of {', '.join(_SOURCES)}")
        if self.key and not self.file:
            raise ValueError("a key goes only with a file")
        return self

    @property
    def is_written(self) -> bool:
        return self.pattern is None

    @property
    def has_rival_groups(self) -> bool:
        """Whether more than one of its pattern's groups could be meant as the value."""
        if self.pattern is None:
            return False
        import regex

        compiled = regex.compile(self.pattern)
        return "value" not in compiled.groupindex and compiled.groups - ("step" in compiled.groupindex) > 1
