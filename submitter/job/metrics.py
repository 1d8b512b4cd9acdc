"""Where a metric comes from, for a program that does not report it through hypertune."""

from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, create_model, field_validator, model_validator

from submit_trainer.runtime.metrics.registry import SOURCES
from submitter.job.fields import ConfigModel


def _source_field(key: str, max_length: int | None = None) -> Any:
    return Field(None, min_length=1, max_length=max_length, description=SOURCES[key].description)


# A text field for each registered source, so that a new one needs no change here. A type checker cannot see them.
if TYPE_CHECKING:
    _SourceFields = ConfigModel
else:
    _SourceFields = create_model(
        "_SourceFields", __base__=ConfigModel, **{key: (str | None, _source_field(key)) for key in SOURCES}
    )


class Metric(_SourceFields):
    pattern: str | None = _source_field("pattern", max_length=1000)
    file: str | None = _source_field("file")
    key: str | None = Field(None, min_length=1)
    """The file's column, or its key, with a dot for each level. Default: the metric's name."""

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

    def _given_sources(self) -> list[str]:
        return [key for key in SOURCES if getattr(self, key) is not None]

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if len(self._given_sources()) != 1:
            raise ValueError(f"needs exactly one of {', '.join(SOURCES)}")
        if self.key and not self.file:
            raise ValueError("a key goes only with a file")
        return self

    @property
    def is_written(self) -> bool:
        """Whether it is read from files, and not from what the program prints."""
        return not any(SOURCES[key].hears_output for key in self._given_sources())

    @property
    def has_rival_groups(self) -> bool:
        """Whether more than one of its pattern's groups could be meant as the value."""
        if self.pattern is None:
            return False
        import regex

        compiled = regex.compile(self.pattern)
        return "value" not in compiled.groupindex and compiled.groups - ("step" in compiled.groupindex) > 1
