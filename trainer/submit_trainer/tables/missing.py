"""The spellings of a missing value, in lower case."""

# Among numbers these words mean a missing value; among other words they are categories.
ABSENT_WORDS = ("none", "unknown", "missing", "nil", "tbd")
_MARKS = ("", "-", "--", "?", ".", "na", "n/a", "n.a.", "nan", "null", "#n/a", "#div/0!", "#value!", "<na>", "\\n")
MISSING_WORDS = (*_MARKS, *ABSENT_WORDS)
