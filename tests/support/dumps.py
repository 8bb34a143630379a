"""For tests that compare whole stores."""

import io

from sessiondb.formats import dump
from tests.support import ROOT

# Written in the first version of the format. Never change it: dumps like it are in people's backups.
VERSION_1 = ROOT / "tests" / "samples" / "dump" / "version-1.jsonl"


def dumped(db):
    dump(db, stream := io.BytesIO())
    return stream.getvalue()


def contents(db):
    """All that the API shows, as text so that 1, 1.0 and True differ."""
    return [
        ascii(
            (
                (s.scope, s.id, s.uid, s.revision, s.protocol, s.parent, s.owner, s.created_at, s.updated_at, s.data),
                list(s.pages.scan()),
                list(s.entries(None)),
                {branch: list(s.entries(branch)) for branch in s.branches()},
            )
        )
        for s in db.list(dead=True)
    ]
