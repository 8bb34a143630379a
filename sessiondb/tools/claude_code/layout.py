"""What the Claude store keeps beside a transcript's lines."""

import re

from sessiondb.toolbox import Layout

_NAME = re.compile(r"(sessionId|subpath)/(?:[g-z][0-9]){2}(?:\.(?:[g-z][0-9]){2}){4}")


class ClaudeCodeLayout(Layout):
    """A branch for each transcript, and an entry for each line."""

    first_keys = frozenset({"uuid", "sessionId"})
    echo = "last-prompt", "lastPrompt"
    cache = "summary"

    def is_own_page(self, page: str) -> bool:
        return page == self.cache or self.is_name(page)

    def is_name(self, page: str) -> bool:
        """The store lists from such a page a session or a subagent that has a digest for a name."""
        return _NAME.fullmatch(page) is not None

    def quotes_entries(self, cache: object) -> bool:
        """The SDK cuts and reshapes a prompt there, so that a rule may miss it."""
        match cache:
            case {"tip": _, "data": dict(data), **more} if not more:
                return data.get("first_prompt_locked") is True or "command_fallback" in data
        return False
