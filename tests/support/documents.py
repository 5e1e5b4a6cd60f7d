"""Examples from the manual, so that tests run what users read."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def code_block(page, containing):
    [block] = [
        one for one in re.findall(r"```\w*\n(.*?)```", (ROOT / page).read_text(), re.S) if containing in one
    ]
    return block
