"""What a policy stopped, or a scrub removed, is in no byte beside the store."""

import contextlib

import pytest

from sessiondb import Policy, RefusedError
from sessiondb.search import index
from tests.support import ROOT, bytes_on_disk
from tests.support.searching import WRITES, delete_index, found, index_parts, moments, plant

# The index has a word in lower case, and without the start that it shares with the word before. So look for its end.
SECRET, ENDING = "Zqxjvkwpfhgbymdlc", b"jvkwpfhgbymdlc"
REDACTING = Policy(redact={"password": SECRET})


def overwrite(db):
    session = db.get("leaky")
    session.set_branch("main", None)
    session.trim()
    session.pages["plan"] = "nothing"
    session.replace({})
    session.label({"title": None})


REMOVALS = {"delete": lambda db: db.delete("leaky"), "overwrite": overwrite, "redact": lambda db: db.redact(REDACTING)}


def in_index(path):
    return ENDING in bytes_on_disk(*index_parts(path))


def anywhere(path):
    return ENDING in bytes_on_disk(path.parent)


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("removal", REMOVALS)
def test_a_scrub_leaves_it_in_no_byte(db, connect, path, write, removal):
    WRITES[write](db.create("leaky"), SECRET)
    plant(db)
    assert found(db, SECRET) == ["leaky"] and in_index(path)
    REMOVALS[removal](other := connect())
    assert other.prune(scrub=True).scrubbed and not anywhere(path)
    assert found(db, SECRET) == [] and found(db, "tomato") and not anywhere(path)


def test_so_does_a_prune_that_scrubs_unasked(db, path):
    WRITES["append"](db.create("leaky"), SECRET)
    assert found(db, SECRET) and in_index(path)
    db.delete("leaky")
    assert db.prune().scrubbed and not anywhere(path)


def test_a_redaction_drops_the_index_and_a_dry_run_does_not(db, path):
    WRITES["append"](db.create("leaky"), SECRET)
    db.search(SECRET)
    db.redact(REDACTING, dry_run=True)
    db.prune(scrub=True, dry_run=True)
    assert in_index(path)
    db.redact(REDACTING)
    assert not in_index(path)


@pytest.mark.parametrize("action", ["redact", "withhold", "refuse"])
def test_what_a_policy_stopped_never_reaches_it(connect, path, action):
    db = connect(policy=Policy(**{action: {"password": SECRET}}))
    plant(db)
    for name, write in WRITES.items():
        with contextlib.suppress(RefusedError):
            write(db.create(name), SECRET)
    assert found(db, SECRET) == [] and index_parts(path) and not anywhere(path)


def test_nor_does_a_write_that_was_rolled_back(db, path):
    session = db.create("leaky")
    with pytest.raises(ZeroDivisionError), db.transaction():
        for write in WRITES.values():
            write(session, SECRET)
        assert found(db, SECRET) == ["leaky"]
        raise ZeroDivisionError
    assert not in_index(path)


@pytest.mark.parametrize("removal", ["delete", "redact"])
def test_a_build_that_had_read_it_does_not_bring_it_back(db, connect, crew, path, monkeypatch, removal):
    monkeypatch.setattr(index, "BYTES_PER_STEP", 8_000)
    plant(db, sessions=4)
    WRITES["append"](db.create("leaky"), SECRET)
    searcher = crew.start(
        """
        from sessiondb.search import index
        from tests.support.searching import before_statement
        index.BYTES_PER_STEP, db = 8_000, connect()
        while moment := hear():
            with before_statement(moment, lambda: (say("stopped"), hear())):
                db.search("sown")
            say("done")
        """,
        cwd=ROOT,
    )
    scrubber, scrubs = connect(timeout=0.05, durability="normal"), 0
    for moment in moments(db, path, 12):
        db.delete("leaky")
        WRITES["append"](db.create("leaky"), SECRET)
        delete_index(path)
        if searcher.ask(moment) == "done":
            continue
        REMOVALS[removal](scrubber)
        scrubbed = scrubber.prune(scrub=True).scrubbed
        assert searcher.ask() == "done"
        assert not (scrubbed and anywhere(path)), moment
        assert found(db, SECRET) == [] and found(db, "password") == ["leaky"] * (removal == "redact"), moment
        scrubs += scrubbed
    assert scrubs
