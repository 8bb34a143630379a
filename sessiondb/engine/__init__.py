"""Connections, transactions, locks and the schema. Knows nothing of sessions."""

from sessiondb.engine.base import Engine
from sessiondb.engine.target import open_engine, resolve_target
from sessiondb.engine.transaction import Transaction

__all__ = ["Engine", "Transaction", "open_engine", "resolve_target"]
