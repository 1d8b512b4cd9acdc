"""Keeps users' text from running as a formula when a CSV is opened."""

import re

_NUMBER = re.compile(r" *[-+]([0-9][0-9.,]*|[.,][0-9]+)([eE][-+]?[0-9]+)?%? *")


def spreadsheet_safe(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")):
        return cell if _NUMBER.fullmatch(cell) else "'" + cell
    return cell
