"""How ADK's sessions and its shared state are kept."""

from sessiondb.toolbox import Layout

SESSION, STATE = 7110, 7111  # protocols
KINDS = {SESSION: "an ADK session", STATE: "ADK's shared state"}


class AdkLayout(Layout):
    """A session's scope is adk/APP/USER."""

    protocols = KINDS

    def group(self, protocol: int, scope: str) -> str | None:
        """To count each user's scope would keep a chat of everyone who ever came."""
        return scope.rpartition("/")[0] if protocol == SESSION and scope.count("/") == 2 else None

    def why_not_append(self, protocol: int, branch: str, value: object) -> str | None:
        if protocol != SESSION or branch != "main":
            return None
        match value:
            case {"id": str(), "author": str(), "timestamp": int() | float()}:
                return None
        return "whose branch main holds only ADK's events; append to another branch, or write a page"
