"""Numbered transcripts of Claude Code's, for the parts that import. Each is a project, and so a scope, of its own.

A line has a word and a secret that no other has. A redaction of its scope stands, so lines that come later lose theirs.
"""

import json
from unittest import mock

from sessiondb import Policy, formats
from sessiondb.transfer.landing import loader
from tests.support.transcripts import claude_id, prompt

PROJECT = "-project-"  # begins their scopes
MARKER = "[REDACTED:password]"
# What an import says when it lost to other writers each time that it tried, and when it met a line half written.
GAVE_UP, UNFINISHED = ("import it again", "so it was not imported"), "the last line is unfinished; left out"


def in_small_batches():
    """So that an import of a few lines takes several transactions, as one of thousands does."""
    return mock.patch.object(loader, "_BATCH_RECORDS", 4)


def name(number):
    return {"id": claude_id("a")[:-12] + f"{number:012}", "scope": f"{PROJECT}{number}"}


def number_of(found):
    """Of a session or a hit. None for any other session, as the part of a first import that has not ended."""
    number = found.scope.removeprefix(PROJECT)
    return int(number) if number.isdigit() and found.id == name(int(number))["id"] else None


def word(number, line):
    return f"word{number}x{line}z"


def secret(number, line):
    return f"pw{number}x{line}z"


def text(number, line):
    return f"{line} {word(number, line)} {secret(number, line)}"


def contents(session):
    """Call it in a snapshot. An update that was cut short leaves `entries` that are not yet `lines` of the branch."""
    return {
        "lines": [entry.data["message"]["content"] for entry in session.entries()],
        "entries": [entry.data["message"]["content"] for entry in session.entries(None)],
    }


def survey(db):
    with db.snapshot():
        return [(number, contents(session)) for session in db.list() if (number := number_of(session)) is not None]


class Files:
    def __init__(self, folder):
        self.folder, self._policy = folder / "projects", folder / "policy.toml"

    def create(self):
        self.folder.mkdir()
        self._policy.write_text('[redact]\npassword = "pw[0-9x]+z"\n')
        return self

    def policy(self):
        """From a file, as only then can a later import have its rule."""
        return Policy.from_file(self._policy)

    def path(self, number):
        return self.folder / "{scope}/{id}.jsonl".format(**name(number))

    def length(self, number):
        return self.path(number).read_bytes().count(b"\n")

    def write(self, number, lines, mode="a"):
        self.path(number).parent.mkdir(exist_ok=True)
        with self.path(number).open(mode) as file:
            file.writelines(json.dumps(prompt(text(number, line))) + "\n" for line in lines)

    def update(self, db, number):
        """Returns whether the import claims to have read the whole file."""
        report = formats.import_files(db, self.path(number), update=True)
        causes = [warning.cause for warning in report.warnings if warning.cause != UNFINISHED]
        assert not report.errors and all(cause.endswith(GAVE_UP) for cause in causes), report
        return not causes
