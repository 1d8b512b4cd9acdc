"""The two kinds of reference in a job's words: our {{name}}, and Vertex's $(NAME)."""

import re
from collections.abc import Mapping

FOLDER_VARIABLES = {
    "model_dir": "AIP_MODEL_DIR",
    "checkpoint_dir": "AIP_CHECKPOINT_DIR",
    "log_dir": "AIP_TENSORBOARD_LOG_DIR",
}
BUILT_IN = (*FOLDER_VARIABLES, "trial", "params_file")
TEMPLATE = re.compile(r"\{\{ *([^{}\s]+) *\}\}")
Values = Mapping[str, str | None]  # None for a conditional parameter that this trial does not have


def names_in(*texts: str) -> list[str]:
    return [name for text in texts for name in TEMPLATE.findall(text)]


def fill(text: str, values: Values) -> str:
    """In one pass, so that a value is never taken for a template. An unknown name stays as typed."""
    return TEMPLATE.sub(lambda found: values.get(found[1], found[0]) or "", text)


def lacks_a_value(text: str, values: Values) -> bool:
    return any(values.get(name, "") is None for name in names_in(text))


def expanded(text: str, variables: Mapping[str, str]) -> str:
    """In an argument or a variable's value, Vertex replaces $(NAME) with that variable, and $$(NAME) with $(NAME)."""

    def replacement(reference: re.Match[str]) -> str:
        is_escaped, name = reference.groups()
        return f"$({name})" if is_escaped else variables.get(name, reference[0])

    return re.sub(r"\$(\$?)\((\w+)\)", replacement, text)
