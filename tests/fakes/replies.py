from datetime import UTC, datetime


class Refusal(Exception):
    def __init__(self, status, message):
        self.status, self.message = status, message


def stamp(seconds):
    """As Google writes times: trailing zeros of the fraction are dropped."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f").rstrip("0").rstrip(".") + "Z"


def as_dict(message):
    return type(message).to_dict(
        message,
        use_integers_for_enums=False,
        preserving_proto_field_name=False,
        always_print_fields_with_no_presence=False,
    )
