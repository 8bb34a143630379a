"""The load's transcripts: the supervisor writes them, as their tool would, and workers import, search and erase them.

All workers import the same few files, so one runs again what another was killed in, or races it.
"""

import os

from tests.torture import transcripts
from tests.torture.transcripts import Files, name

LENGTH = 40  # lines in a transcript, after which the next begins
KEPT = 2  # the newest are imported, and older ones erased


class Tool:
    """The link `newest` names the transcript that is growing."""

    def __init__(self, folder):
        self.files, self.written, self._newest = Files(folder).create(), 0, folder / "newest"
        self.write_until(1)

    def write_until(self, total):
        while self.written < total:
            number, line = divmod(self.written, LENGTH)
            self.files.write(number, [line])
            self.written += 1
            if line == 0:
                os.symlink(str(number), link := self._newest.with_suffix(".new"))
                link.replace(self._newest)


def newest(w):
    return int(os.readlink(w.setup.folder / "newest"))


def recent(w):
    return max(0, newest(w) - w.random.randrange(KEPT))


# Calls


def update(w, number):
    files = Files(w.setup.folder)
    length = files.length(number)
    w.call("import", lambda: files.update(w.db, number), lambda whole: {"whole": whole}, imports=number, length=length)


def look(w, number):
    def read():
        with w.db.snapshot():
            session = w.db.get(**name(number))
            return [(number, transcripts.contents(session))] if session else []

    w.call("read transcript", read, lambda saw: {"transcripts": saw}, reads=number)


def redaction(w, db, number):
    """The arguments of `call`, or with an asynchronous store of `awaited`."""
    policy = Files(w.setup.folder).policy()
    return {
        "action": lambda: db.redact(policy, scope=name(number)["scope"]),
        "report": lambda report: {"whole": not report.skipped},
        "cleans": number,
    }


def query(w, db, number, is_secret):
    """As `redaction`. The line may be one that nobody has imported yet."""
    line = w.random.randrange(Files(w.setup.folder).length(number))
    word = (transcripts.secret if is_secret else transcripts.word)(number, line)
    scope = None if w.random.random() < 0.2 else name(number)["scope"]
    return {
        "action": lambda: db.search(word, scope=scope),
        "report": lambda hits: {"hits": [found for found in map(transcripts.number_of, hits) if found is not None]},
        "seeks": number,
        "line": line,
        "is_secret": is_secret,
    }


def seek(w, number, is_secret):
    w.call("search transcript", **query(w, w.db, number, is_secret))


def clean(w, number):
    w.call("redact transcript", **redaction(w, w.db, number))


def erase(w, number):
    w.call("erase transcript", lambda: w.db.delete(**name(number)), lambda done: {"done": done}, removes=number)


# Operations


def import_transcript(w):
    update(w, number := recent(w))
    look(w, number)


def search_transcript(w):
    seek(w, recent(w), is_secret=w.random.random() < 0.5)


def redact_transcript(w):
    clean(w, number := recent(w))
    seek(w, number, is_secret=True)


def erase_transcript(w):
    """Keeps the store small. It is read first, so that its end hides no lost line."""
    listed = w.call("list", lambda: w.db.list(labels={"tool": "claude-code"}))
    stored = [number for number in map(transcripts.number_of, listed) if number is not None]
    if stored and (number := min(stored)) <= newest(w) - KEPT:
        look(w, number)
        erase(w, number)
        seek(w, number, is_secret=False)
        update(w, number)
        look(w, number)


async def task_search(w, db, _):
    await w.awaited("task search", **query(w, db, recent(w), is_secret=w.random.random() < 0.5))


async def task_redact(w, db, _):
    await w.awaited("task redact", **redaction(w, db, recent(w)))
