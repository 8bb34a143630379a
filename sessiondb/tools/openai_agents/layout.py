"""How a conversation is kept in a session."""

from sessiondb.toolbox import Layout


class OpenAIAgentsLayout(Layout):
    """An entry of `main` for each item, as the SDK gave it."""

    first_keys = frozenset({"role", "call_id", "encrypted_content", "__enc__"})
