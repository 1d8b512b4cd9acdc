"""What a config asks of the wrapper. It travels as JSON in one variable."""

import json
from dataclasses import asdict, dataclass, field

DEFAULT_FLAG_STYLE = "--{{name}}={{value}}"


@dataclass(frozen=True)
class Instructions:
    types: dict[str, list[str]] = field(default_factory=dict)
    """Each name that arrives as --NAME=VALUE, with its type. A conditional parameter may have one for each branch."""
    own_words: list[str] = field(default_factory=list)
    """Fixed arguments that look like one of those, such as --rate={{rate}}."""
    styles: dict[str, list[str]] = field(default_factory=dict)
    """The names that are added to the command line, each with the words that it takes there."""
    env: dict[str, str] = field(default_factory=dict)
    """The variables that hold a template."""
    metrics: dict[str, dict[str, str]] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    secret_names: list[str] = field(default_factory=list)

    def as_text(self) -> str:
        """With no dollar sign, since Vertex would expand $(NAME) and $$ in a variable."""
        given = {key: value for key, value in asdict(self).items() if value}
        return json.dumps(given).replace("$", "\\u0024")

    @classmethod
    def from_text(cls, text: str) -> "Instructions":
        return cls(**json.loads(text))
