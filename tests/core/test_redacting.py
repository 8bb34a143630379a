import pytest

from sessiondb import ConflictError, InvalidInputError, Policy, StorageError
from sessiondb.core import redacting
from tests.support import bytes_on_disk, ids, said

pytestmark = pytest.mark.every_engine

POLICY = Policy(redact={"key": r"key-\d+"}, refuse={"other": "plain"})
SECRET, MARKER = "key-424242", "[REDACTED:key]"


def leak(db, id="a", **options):
    chat = db.create(id, data={"k": SECRET}, labels={"title": f"plain {SECRET}"}, **options)
    chat.pages["p"] = [SECRET]
    chat.extend(["plain", {"text": SECRET}, SECRET])
    chat.set_branch("main", next(chat.entries(last=1)).parent)
    return chat


def held(session):
    session.refresh()
    return session.data, session.labels, dict(session.pages), said(session.entries(None))


def expected(text):
    return {"k": text}, {"title": f"plain {text}"}, {"p": [text]}, ["plain", {"text": text}, text]


def test_it_rewrites_every_value_and_keeps_ids_times_and_order(db):
    chat = leak(db)
    chat.fork("fork").close()
    db.create("clean").append("plain")
    stale, draft, before = db.get("a"), db.draft(), [entry._replace(data=None) for entry in chat.entries(None)]
    times = [(session.id, session.updated_at) for session in db.list()]
    assert db.redact(POLICY, dry_run=True) == ([("", "a"), ("", "fork")], [])
    assert held(chat) == expected(SECRET)
    assert db.redact(POLICY) == ([("", "a"), ("", "fork")], [])
    assert held(chat) == held(db.get("fork")) == expected(MARKER)
    assert [entry._replace(data=None) for entry in chat.entries(None)] == before
    assert [(session.id, session.updated_at) for session in db.list()] == times
    with pytest.raises(ConflictError):
        stale.replace(stale.data)
    draft["a"].data["more"] = 1
    with pytest.raises(ConflictError):
        draft.save()
    assert (db.redact(POLICY), db.check()) == (([], []), [])


def test_after_a_scrub_the_text_is_in_no_byte(db, path):
    leak(db).fork().close()
    assert db.prune(scrub=True).scrubbed
    assert SECRET.encode() in bytes_on_disk(path.parent)
    db.redact(POLICY)
    assert db.prune(scrub=True).scrubbed
    assert SECRET.encode() not in bytes_on_disk(path.parent)


def test_nor_is_a_label_or_a_page_that_was_overwritten_without_activity(db, path):
    chat = db.create("a")
    for write in (lambda text: chat.label({"k": text}), lambda text: chat.pages.put("p", text)):
        for text in (SECRET, ""):
            with db.transaction(touch=False):
                write(text)
            assert db.prune(scrub=True).scrubbed
        assert SECRET.encode() not in bytes_on_disk(path.parent)


def test_a_family_with_a_claim_is_left_alone(db):
    chat, other = leak(db), leak(db, "other")
    with chat.fork("fork"):
        assert db.redact(POLICY, dry_run=True) == db.redact(POLICY) == ([("", "other")], [("", "a"), ("", "fork")])
    assert (held(chat), held(other)) == (expected(SECRET), expected(MARKER))


UNREACHABLE = {
    "bytes": lambda chat: chat.append(SECRET.encode()),
    "a key": lambda chat: chat.update({SECRET: 1}),
    "a page's name": lambda chat: chat.pages.put(SECRET, 1),
    "a label's key": lambda chat: chat.label({SECRET: ""}),
    "a label that would grow too long": lambda chat: chat.label({"k": "key-1 " * 170}),
    "an entry's id": lambda chat: chat.append(1, id=SECRET),
    "a branch's name": lambda chat: chat.set_branch(SECRET, None),
}


@pytest.mark.parametrize("place", UNREACHABLE)
def test_a_match_that_cannot_be_rewritten_is_reported_and_the_rest_is_done(db, place):
    UNREACHABLE[place](chat := leak(db))
    assert db.redact(POLICY) == ([("", "a")], [("", "a")])
    assert chat.pages["p"] == [MARKER]


def test_a_scope_limits_it_but_for_shared_entries(db):
    leak(db, scope="s").fork("fork").close()
    fork, elsewhere = db.move("fork", scope="s", to_scope="t"), leak(db, scope="t")
    assert db.redact(POLICY, scope="s").changed == [("s", "a"), ("t", "fork")]
    assert held(fork) == expected(SECRET)[:3] + expected(MARKER)[3:]
    assert held(elsewhere) == expected(SECRET)


def test_what_others_write_between_its_batches_is_kept_and_redacted(db, connect, monkeypatch):
    chat, other = leak(db), connect()
    next_batch = redacting._next_batch

    def then_write(*arguments):
        monkeypatch.undo()
        batch = next_batch(*arguments)
        other.get("a").pages["p"] = ["newer", SECRET]
        other.get("a").fork("fork").close()
        return batch

    monkeypatch.setattr(redacting, "_next_batch", then_write)
    assert db.redact(POLICY) == ([("", "a"), ("", "fork")], [])
    assert chat.pages["p"] == db.get("fork").pages["p"] == ["newer", MARKER]


def test_a_long_log_is_done_in_batches(db):
    (chat := db.create("a")).extend([SECRET, "plain"] * 450)
    db.redact(POLICY)
    assert said(chat.entries()) == [MARKER, "plain"] * 450


def test_it_needs_something_to_redact_and_a_store_that_it_may_write(db, connect):
    leak(db)
    for policy in (Policy(refuse={"key": "key"}), "key", None):
        with pytest.raises(InvalidInputError):
            db.redact(policy)
    with pytest.raises(StorageError):
        connect(readonly=True).redact(POLICY)
    assert connect(readonly=True).redact(POLICY, dry_run=True).changed == [("", id) for id in ids(db.list())]


@pytest.mark.parametrize("key", ["user", "user_id"])
def test_the_label_that_names_a_user_is_left_and_reported(db, key):
    db.create("a", labels={key: SECRET, "note": SECRET})
    assert db.redact(POLICY) == ([("", "a")], [("", "a")])
    assert db.get("a").labels == {key: SECRET, "note": MARKER}


def test_the_directory_of_an_imported_transcript_is_text(db):
    db.create("a", labels={"tool": "claude-code", "directory": SECRET}).append({"uuid": "u"})
    assert db.redact(POLICY) == ([("", "a")], [])
