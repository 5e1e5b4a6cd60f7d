"""Keeps users' text from running as a formula when a CSV file is opened in a spreadsheet."""

import re

# A spreadsheet may split cells at a semicolon or line break too, so a formula can start after one.
_FORMULA_START = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def as_text(cell: str) -> str:
    return _FORMULA_START.sub(r"\1'", cell)
