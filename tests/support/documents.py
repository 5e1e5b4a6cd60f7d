"""Examples from the manual, so that tests run what users read."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


def code_blocks(page, heading=None):
    """The language and code of each fenced block on a page, or under one of its headings."""
    text = (ROOT / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def code_block(page, containing):
    [block] = [code for _, code in code_blocks(page) if containing in code]
    return block
