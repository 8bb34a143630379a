"""A notebook for each project, which saves itself and carries on where the last one stopped.

    python examples/project_memory.py [--new] [PROJECT]

Each line of input is a note. The notes are a session in the project's scope, changed in memory through a draft.
Secrets are redacted on their way to the disk, as is whatever PROJECT/.sessiondb/policy.toml adds. The store is
$SESSIONDB, else the one in your state directory.
"""

import argparse
import contextlib
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

import sessiondb
from sessiondb import Autosave, Draft, Policy, ProjectPolicy, RefusedError, Store

PROGRAM = {"program": "project-memory"}  # other programs may keep sessions in the same scope


def choose_session(db: Store, project: Path, *, new: bool) -> str:
    latest = [] if new else db.list(scope=project, where=PROGRAM, limit=1)
    return latest[0].id if latest else db.create(scope=project, data=PROGRAM).id


def add_note(draft: Draft, id: str, text: str) -> None:
    with draft.edit():  # the saving thread sees all of this block or none of it
        notes = draft[id].pages
        # A page a note, so that the notes of two processes merge instead of conflicting.
        name = f"{datetime.now(UTC).isoformat(timespec='microseconds')} {os.getpid()} {len(notes):06}"
        notes[name] = text
        try:
            draft.prepare().admit()  # left in the draft, a refused note would fail every later save
        except RefusedError as refusal:
            del notes[name]
            print(f"Not kept: {refusal}", file=sys.stderr)


def take_notes(db: Store, project: Path, id: str) -> None:
    # Leaving the block saves too. A kill costs only the last second's notes.
    with db.draft(scope=project, ids=[id], autosave=Autosave(changes=3, seconds=1)) as draft:
        notes = [text for _, text in sorted(draft[id].pages.items())]
        print(f"Session {id} has {len(notes)} note(s).", *notes, sep="\n- ", flush=True)
        with contextlib.suppress(KeyboardInterrupt):  # an exception would leave the draft unsaved
            for line in filter(None, map(str.strip, sys.stdin)):
                add_note(draft, id, line)


def main() -> None:
    parser = argparse.ArgumentParser(description="Keep notes for a project, a line each, until Ctrl-D.")
    parser.add_argument("project", nargs="?", type=Path, default=Path(), help="by default the current directory")
    parser.add_argument("--new", action="store_true", help="start a session instead of resuming the latest")
    options = parser.parse_args()
    try:
        with sessiondb.connect(policy=ProjectPolicy(base=Policy(secrets=True))) as db:
            take_notes(db, options.project, choose_session(db, options.project, new=options.new))
    except sessiondb.SessionDBError as error:
        sys.exit(f"project_memory: {error}")


if __name__ == "__main__":
    main()
