"""What the power cuts ask of a store that goes on must be able to fail. Each test tampers with one."""

import pytest

import sessiondb
from sessiondb import formats
from tests.torture import transcripts
from tests.torture.scripts import DATABASE, Archive, Promises, Tasks

pytestmark = pytest.mark.linux_only("the fault harness needs Linux")

REDACTED = Archive.STEPS.index("redact") + 1  # the step after which the first transcript is


@pytest.fixture
def files(tmp_path):
    return transcripts.Files(tmp_path).create()


@pytest.fixture
def store(tmp_path):
    with sessiondb.connect(tmp_path / DATABASE, durability="normal") as db:
        yield db


def taken(script, db, steps):
    """Returns the promises of that many steps."""
    promises = Promises([script])
    for step in range(1, steps + 1):
        script.take(db, step, "full")
        promises.follow(["written", script.scope, step, "full"])
    return promises


def verify(promises, folder):
    return promises.verify(folder, power_was_cut=True, goes_on=True)


@pytest.mark.parametrize("steps", [0, REDACTED, 11, 12])
def test_an_untouched_archive_goes_on(store, files, tmp_path, steps):
    assert verify(taken(Archive(0, "archive", 12, files), store, steps), tmp_path) == 0


def test_a_doubled_line_is_reported(store, files, tmp_path):
    promises = taken(Archive(0, "archive", 2, files), store, 1)
    session = store.get(**transcripts.name(0))
    session.append(next(session.entries()).data)
    with pytest.raises(AssertionError, match="never written as a whole"):
        verify(promises, tmp_path)


def test_a_redaction_that_no_longer_stands_is_reported(store, files, tmp_path):
    promises = taken(Archive(0, "archive", REDACTED + 1, files), store, REDACTED)
    formats.drop_rule(store, str(tmp_path / "policy.toml"))
    with pytest.raises(AssertionError, match="never written as a whole"):
        verify(promises, tmp_path)


def test_an_erased_transcript_that_an_import_brings_back_is_reported(store, files, tmp_path, monkeypatch):
    promises = taken(Archive(0, "archive", 11, files), store, 11)
    monkeypatch.setattr(files, "update", lambda db, number: formats.import_files(db, files.path(number), again=True))
    with pytest.raises(AssertionError, match="never written as a whole"):
        verify(promises, tmp_path)


@pytest.mark.parametrize("hits", [[], ["a hit"]], ids=["misses a word", "finds what is not there"])
def test_a_wrong_search_is_reported(store, tmp_path, monkeypatch, hits):
    promises = taken(Tasks(0, "tasks", 2), store, 1)
    monkeypatch.setattr(sessiondb.Store, "search", lambda *_: hits)
    with pytest.raises(AssertionError, match="a search for"):
        verify(promises, tmp_path)
