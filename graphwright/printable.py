"""Names come from keys and models, so what a terminal would act on is shown and never obeyed."""

import re

# Control characters, surrogates, and the marks that break or reorder a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with such characters spelt out, as in `\\x1b` and `\\n`."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
