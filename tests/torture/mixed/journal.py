"""What each process meant to do and what it was told, in a file of its own, timed by the machine's monotonic clock.

Every value that a worker writes is a mark that nobody else uses, so a session's content is a list of marks. Beside each
is a secret for redactions to find. The fields of a call that the checker reads:

    before it   marks     {key: [mark]}, which it writes whole or not at all
                erases    {key: [mark]}, which it removes
                deletes   the key of the session that it deletes
                moves     {key: [name, new name]}, all or none; no name is used again
                pins      the key of the session that it pins
                unpins    the same
                redacts   [scope], where None is every scope
                labels    whether its marks are labels, which need no claim
                creates   whether the session that it returns must be new
                lease     of the claim that it asks for
                under     the id of the call that took the claim which it writes under
                releases  the id of the call that took the claim which it ends
    after it    session   the session that it returned
                holds     the name that it claimed
                done      whether it deleted
                saw       the sessions in one snapshot, of the name `covers` or else of the whole store
                pruned    the names in its report
                changed   the names in a redaction's report, as is `skipped`

Calls about a transcript give its number, and have fields of their own:

    before it   imports   with the `length` of its file by then, in lines
                cleans    by a redaction
                removes   by a deletion
                reads     in one snapshot
                seeks     the word of one `line`, or if `is_secret` its secret
    after it    whole     whether the import or the redaction left nothing out
                transcripts   [[number, contents]], as it read them
                hits      the numbers of the transcripts that it found
"""

import json
import math
import os
import time
from dataclasses import dataclass, field

from tests.torture.transcripts import PROJECT

UNIQUE = "u-"  # begins an id that is never used again
SCRATCH = "~"  # begins a mark that is about to be erased
IDLE = {"idle": 1.0, "brief": 0.0}  # the scopes that are pruned by age, and after how many seconds
MOVING = "moving/"  # begins the scopes whose sessions are moved
SECRET = "sk-[0-9-]+"
REDACTED = "[REDACTED:key] and [REDACTED:key]"
REFUSALS = {"BusyError", "ClaimedError", "ClaimLostError", "ConflictError", "ExistsError", "NotFoundError", "Undone"}


def leak(mark):
    """Twice, so that a value that is only half rewritten shows."""
    return "sk-{0} and sk-{0}".format(mark.removeprefix(SCRATCH))


def key(session):
    """A draft does not tell uids, so a name that is used only once stands for its session."""
    return session.id if session.id.startswith(UNIQUE) else session.uid


def describe(session):
    return {"key": key(session), "name": [session.scope, session.id], "owner": session.data.get("owner")}


def contents(session):
    """Call it in a snapshot or a transaction."""
    values = [
        *session.data.get("marks", ()),
        *(entry.data for entry in session.entries()),
        *(entry.data for entry in session.entries(None, kind="scratch")),
        *(page.value for page in session.pages.scan()),
        *({"mark": mark, "leak": text} for mark, text in session.labels.items() if mark not in ("pinned", "moves")),
    ]
    branches = [name for name in session.branches() if name not in ("main", "side")]
    return {
        **describe(session),
        "marks": [*(value["mark"] for value in values), *branches],
        "leaks": [value["mark"] for value in values if value["leak"] == leak(value["mark"])],
        "garbled": [value["mark"] for value in values if value["leak"] not in (leak(value["mark"]), REDACTED)],
    }


def contents_and_file(db, session):
    """For one that is moved: its data says what the file in its directory holds. Call it in a transaction."""
    path = db.directory(session.id, scope=session.scope) / "file"
    return {**contents(session), "lacks_file": not path.exists() or path.read_text() != session.data["file"]}


def survey(db):
    with db.snapshot():
        return [contents(session) for session in db.list(dead=True) if not session.scope.startswith(PROJECT)]


class Journal:
    def __init__(self, folder, name):
        self.fd = os.open(folder / "journals" / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)

    def write(self, event, **fields):
        os.write(self.fd, json.dumps({"event": event, "at": time.monotonic(), **fields}).encode() + b"\n")


@dataclass
class Call:
    id: str
    process: str
    op: str
    begin: float
    fields: dict
    end: float = math.inf
    outcome: str | None = None  # "ok" or the name of an exception; None if the process died in it

    @property
    def ok(self):
        return self.outcome == "ok"

    @property
    def refused(self):
        """It must have written nothing. A call that is neither this nor `ok` may have landed."""
        return self.outcome in REFUSALS or self.fields.get("done") is False

    def __str__(self):
        return f"{self.op} {self.id} ({self.outcome or 'died'})"


@dataclass
class History:
    calls: list = field(default_factory=list)
    deaths: dict = field(default_factory=dict)  # process -> a time until which it surely lived
    faults: list = field(default_factory=list)  # what the workers themselves found wrong


def read(folder):
    history = History()
    for path in sorted((folder / "journals").iterdir()):
        under_way = {}  # by id: a process's threads and tasks share its journal
        for line in path.read_bytes().split(b"\n")[:-1]:  # a kill may tear the last
            record = json.loads(line)
            event, at = record.pop("event"), record.pop("at")
            if event == "begin":
                call = Call(record.pop("id"), path.name, record.pop("op"), at, record)
                history.calls.append(under_way.setdefault(call.id, call))
            elif event == "end":
                call = under_way.pop(record.pop("id"))
                call.end, call.outcome = at, record.pop("outcome")
                call.fields.update(record)
            elif event == "death":
                history.deaths[record["process"]] = at
            else:
                history.faults.append(f"worker {path.name}: {record['text']}")
    return history
