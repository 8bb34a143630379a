"""A policy does not apply to names that a store or an importer generated. They are recognised by their form."""

import re

from sessiondb import toolbox

GENERATED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-3][0-9a-f]{2}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")
GENERATED_UID = re.compile(r"[0-9a-f]{32}")


def is_generated_page_name(name: str) -> bool:
    return any(tool.layout.is_generated(name) for tool in toolbox.every())


def is_generated_entry_id(id: str, seq: int) -> bool:
    """As `append` makes them, or an importer for a line that has none."""
    return id.startswith(f"{seq:08x}") and re.fullmatch(r"[0-9a-f]{8}(?:[0-9a-f]{8})?", id) is not None
