"""A program's arguments: the one place where a flag is written, and how one is read or changed."""

from collections.abc import Sequence

NO_FLAGS = "none"  # the flag style that adds no parameter to the command line


def as_word(flag: str, value: object) -> str:
    """As Vertex passes a parameter. The flag's name may come with its dashes or without."""
    return f"{dashed(flag)}={value}"


def dashed(name: str) -> str:
    return "--" + name.lstrip("-")


def flag_value(args: Sequence[str], flag: str) -> str | None:
    """From `--flag=value` or `--flag value`. The last one counts, as with most parsers."""
    value = None
    for word, following in zip(args, [*args[1:], ""], strict=False):
        if word == flag:
            value = following
        elif word.startswith(flag + "="):
            value = word.partition("=")[2]
    return value


def with_flag(args: Sequence[str], flag: str, value: str) -> list[str]:
    """The arguments with this flag's value replaced where it stands, or added at the end."""
    if flag_value(args, flag) is None:
        return [*args, as_word(flag, value)]
    changed = []
    for word, before in zip(args, ["", *args], strict=False):
        if before == flag:
            changed.append(value)
        else:
            changed.append(as_word(flag, value) if word.startswith(flag + "=") else word)
    return changed


def flags_in(args: Sequence[str]) -> list[str]:
    return [word.partition("=")[0] for word in args if word.startswith("--")]


def holds_flags(args: Sequence[str]) -> bool:
    """A bare -- is not one: it ends the flags."""
    return any(word.startswith("--") and word != "--" for word in args)
