"""Transactions, locks and the schema, on SQLite or PostgreSQL. Knows nothing of sessions."""

from sessiondb.engine.base import Engine
from sessiondb.engine.transaction import Transaction

__all__ = ["Engine", "Transaction"]
