"""For tests that compare whole stores."""

import io
import re

from sessiondb.formats import dump
from tests.support import ROOT

# One of each version of the format. Never change them: dumps like them are in people's backups.
VERSION_1 = ROOT / "tests" / "samples" / "dump" / "version-1.jsonl"
VERSION_2 = VERSION_1.with_name("version-2.jsonl")
VERSION_3 = VERSION_1.with_name("version-3.jsonl")


def upgraded(sample):
    """An older sample, as a dump is written today."""
    text = re.sub(rb'"version":\d', b'"version":3', sample.read_bytes(), count=1)
    return text.replace(b',"data":', b',"labels":{},"data":') if sample == VERSION_1 else text


def dumped(db):
    dump(db, stream := io.BytesIO())
    return stream.getvalue()


def contents(db):
    """All that the API shows, as text so that 1, 1.0 and True differ."""
    return [
        ascii(
            (
                (s.scope, s.id, s.uid, s.revision, s.protocol, s.parent, s.owner, s.created_at, s.updated_at, s.data),
                s.labels,
                list(s.pages.scan()),
                list(s.entries(None)),
                {branch: list(s.entries(branch)) for branch in s.branches()},
            )
        )
        for s in db.list(dead=True)
    ]
