"""Which session and which claim each run began with, so that it writes to no later one. Sessions go by their uids.

A write names the checkpoint that it follows, which leads back to the one that its run read. But it may overtake that
checkpoint, so a run is also known by the `RunControl` that its configs, and those of its subgraphs, share.
"""

import contextlib
from collections import OrderedDict
from typing import NamedTuple, TypeVar

from langchain_core.runnables import RunnableConfig

from sessiondb.adapting.access import Block, Name
from sessiondb.tools.langgraph.adapter.memory import shorten

K = TypeVar("K")
V = TypeVar("V")

_MOST = 20_000
_GONE = ""  # stands for the uid of a deleted session that this saver never saw


class _Run(NamedTuple):
    """What a run began with."""

    uid: str | None  # None until a new thread's first checkpoint is stored
    block: Block | None = None


class Origins:
    """What one saver has seen. It forgets the oldest."""

    def __init__(self) -> None:
        self._checkpoints: OrderedDict[tuple[Name, str], str] = OrderedDict()
        self._runs: OrderedDict[tuple[Name, object], _Run] = OrderedDict()  # by control; None is for all other callers

    def note_read(self, name: Name, config: RunnableConfig, uid: str | None, block: Block | None) -> None:
        """A run begins by reading its thread, under `block`."""
        named, control = config["configurable"], _control(config)
        known = self._runs.get((name, control))
        if known and named.get("checkpoint_ns"):
            return
        is_shared = not control or (known and known.block is not block)  # then each write goes by its own context
        _note(self._runs, (name, control), _Run(uid, None if is_shared else block))
        if id := named.get("checkpoint_id"):
            if control:  # if that checkpoint is gone, a run starts afresh
                self._checkpoints.pop((name, id), None)
            elif not uid:  # but `update_state` may not
                self.note_gone(name, id)

    def note_write(self, name: Name, config: RunnableConfig, uid: str) -> None:
        _note(self._runs, (name, _control(config)), _Run(uid, self.block(name, config)))

    def note_checkpoint(self, name: Name, id: str, uid: str) -> None:
        _note(self._checkpoints, (name, id), uid)

    def note_gone(self, name: Name, id: str) -> None:
        """The checkpoint belongs to a deleted thread, as does whatever follows it."""
        self.note_checkpoint(name, id, self._checkpoints.get((name, id), _GONE))

    def block(self, name: Name, config: RunnableConfig) -> Block | None:
        """The claim's block that a write's run began under. A plain thread's context does not tell, nor a pool's."""
        run = self._runs.get((name, _control(config)))
        return run.block if run else None

    def expected(self, name: Name, config: RunnableConfig, new_id: str = "") -> set[str]:
        """The sessions that a write comes from. Each must be the one that it goes to."""
        named, control = config["configurable"], _control(config)
        if not control and self._checkpoints.get((name, new_id)):  # a program is putting back one that it has read
            return set()
        follows = [id for id in (named.get("checkpoint_id"), *(named.get("checkpoint_map") or {}).values()) if id]
        uids = {uid for id in follows if (uid := self._checkpoints.get((name, id))) is not None}
        # With no control, a subgraph that is ahead of its checkpoint is taken for the last caller's.
        run = self._runs.get((name, control))
        if run and run.uid and (control or (named.get("checkpoint_map") and not uids)):
            uids.add(run.uid)
        return uids


def _control(config: RunnableConfig) -> object:
    """None outside of a run. The key is private to LangGraph, whose interface gives a saver no id for a run."""
    return getattr(config["configurable"].get("__pregel_runtime"), "control", None)


def _note(known: "OrderedDict[K, V]", key: K, value: V) -> None:
    known[key] = value
    with contextlib.suppress(KeyError):  # another thread removed it
        known.move_to_end(key)
    shorten(known, _MOST)
