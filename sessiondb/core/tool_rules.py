"""Asks a session's tool whether it can do with an append, a fork or a move. Only a reserved protocol has such rules."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from sessiondb.arguments import TOOL_PROTOCOLS
from sessiondb.core import labelling
from sessiondb.engine import Transaction
from sessiondb.errors import InvalidInputError
from sessiondb.rows import labels
from sessiondb.rows.sessions import SessionRow

if TYPE_CHECKING:
    from sessiondb.toolbox import Layout


def require_appendable(row: SessionRow, branch: str, values: Iterable[object]) -> None:
    if layout := _layout(row):
        for value in values:
            _refuse(row, layout, layout.why_not_append(row.protocol, branch, value))


def require_cuttable(row: SessionRow) -> None:
    if layout := _layout(row):
        _refuse(row, layout, layout.why_not_cut(row.protocol))


def relabel(tx: Transaction, row: SessionRow, id: str) -> None:
    """Call it when the session gets that id."""
    if layout := _layout(row):
        before = labels.of_session(tx, row.key)
        labelling.change(tx, row.key, before, layout.relabel(row.protocol, id, before))


def _layout(row: SessionRow) -> "Layout | None":
    if row.protocol not in TOOL_PROTOCOLS:
        return None
    from sessiondb import toolbox  # which most short commands do not need

    return toolbox.of_protocol(row.protocol).layout


def _refuse(row: SessionRow, layout: "Layout", why: str | None) -> None:
    if why:
        raise InvalidInputError(f"session {row.name} is {layout.protocols[row.protocol]}, {why}")
