"""What jobs on any session must know of pi's. `mapping` has the rest."""

import re

from sessiondb.toolbox import Layout

_GENERATED = re.compile(r"/pi/records/[0-9]{16}|/pi/values/[0-9a-f]{64}")


class PiLayout(Layout):
    """An entry for each node of the tree, and pages for the other records of version 4."""

    def is_generated(self, page: str) -> bool:
        return _GENERATED.fullmatch(page) is not None

    def is_own_page(self, page: str) -> bool:
        """Not a value that an application has set, or the name or a label that someone gave."""
        return page.startswith(("/pi/records/", "pi.")) and not page.startswith(("pi.session.name", "pi.entry.label"))
