"""Questions about the database as a whole."""

from sessiondb.engine import Transaction
from sessiondb.rows import backlog, checksums

_VIEWS = ("v_sessions", "v_claims", "v_pages", "v_entries", "v_labels")


def counts(tx: Transaction) -> dict[str, int]:
    sources = {
        "scopes": "(SELECT DISTINCT scope FROM sessions) AS scopes",
        "sessions": "sessions",
        "claims": "claims",
        "pages": "pages",
        "entries": "entries",
    }
    found = {what: tx.all(f"SELECT count(*) FROM {source}")[0][0] for what, source in sources.items()}
    return found | {"without_checksum": backlog.count(tx)}


def failing(tx: Transaction, table: checksums.Table) -> int:
    """How many rows of a small table fail their checksum."""
    return sum(not checksums.holds(row) for row in tx.all(table.select))


def read_views(tx: Transaction) -> None:
    for view in _VIEWS:
        tx.all(f"SELECT 1 FROM {view} LIMIT 1")
