"""What jobs on any session must know of pi's. `mapping` has the rest."""

import re

from sessiondb.toolbox import Layout

_GENERATED = re.compile(r"/pi/records/[0-9]{16}|/pi/values/[0-9a-f]{64}")


class PiLayout(Layout):
    """An entry for each node of the tree, and pages for the other records of version 4."""

    def is_generated(self, page: str) -> bool:
        return _GENERATED.fullmatch(page) is not None
