"""Questions about the database as a whole."""

from sessiondb.engine import Transaction

_VIEWS = ("v_sessions", "v_claims", "v_pages", "v_entries", "v_labels")


def counts(tx: Transaction) -> dict[str, int]:
    sources = {
        "scopes": "(SELECT DISTINCT scope FROM sessions) AS scopes",
        "sessions": "sessions",
        "claims": "claims",
        "pages": "pages",
        "entries": "entries",
    }
    return {what: tx.all(f"SELECT count(*) FROM {source}")[0][0] for what, source in sources.items()}


def read_views(tx: Transaction) -> None:
    for view in _VIEWS:
        tx.all(f"SELECT 1 FROM {view} LIMIT 1")
