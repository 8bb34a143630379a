"""A title that was cut through a secret has a piece that no rule matches."""

import pytest

from sessiondb import Policy
from sessiondb.core import redacting, scanning

pytestmark = pytest.mark.every_engine

KEY, MARKER = "key-" + "0123456789" * 7, "[REDACTED:key]"
POLICY = Policy(redact={"key": r"key-\d{70}"})
START = "Please deploy it with\n"
PROMPT = f"{START}{KEY} today"


def chat(db, title, prompt=PROMPT, id="a", **options):
    session = db.create(id, labels={"title": title}, **options)
    session.append({"role": "user", "content": prompt})
    return session


def title_of(db, id="a", scope=""):
    return db.get(id, scope=scope).labels["title"]


def places(db):
    return [(found.decision.place, found.decision.label) for found in scanning.scan(db._core, POLICY, None)]


@pytest.mark.parametrize(("title", "prompt", "after"), [
    (PROMPT[:60], PROMPT, START + MARKER),
    (PROMPT[:40] + "...", PROMPT, f"{START}{MARKER}..."),
    (" ".join(PROMPT.split())[:50] + "…", PROMPT, f"Please deploy it with {MARKER}…"),
    (f"Fork of {PROMPT}"[:60], PROMPT, f"Fork of {START}{MARKER}"),
    (KEY[:60], KEY, MARKER),
    (f"{KEY} or {KEY}"[:120], f"{KEY} or {KEY}", f"{MARKER} or {MARKER}"),
    (PROMPT[:60], f"<system-reminder>Be brief.</system-reminder>{PROMPT}", START + MARKER),
    (PROMPT[:60], PROMPT.replace(KEY, MARKER), START + MARKER),
    (f"Fork of {PROMPT}"[:60], PROMPT.replace(KEY, MARKER), f"Fork of {START}{MARKER}"),
    (KEY[:60], MARKER, MARKER),
], ids=range(10))  # fmt: skip
def test_it_is_found_and_cut_again(db, title, prompt, after):
    chat(db, title, prompt)
    assert places(db).count(("labels.title", "key")) == 1
    assert db.redact(POLICY, dry_run=True) == db.redact(POLICY) == ([("", "a")], [])
    assert title_of(db) == after
    assert (db.redact(POLICY), places(db)) == (([], []), [])


@pytest.mark.parametrize("prompt", [PROMPT, PROMPT.replace(KEY, MARKER), f"{MARKER} today", KEY], ids=range(4))
@pytest.mark.parametrize("title", [
    "Deploying", "Please deploy it", "Please deploy it with care", "Please deploy it with\nkey-9", "key", "Thinking…",
    "A title that someone wrote, and that has sixty characters...",
])  # fmt: skip
def test_a_title_that_a_user_wrote_stays(db, title, prompt):
    chat(db, title, prompt)
    db.redact(POLICY)
    assert title_of(db) == title


def test_a_whole_match_in_a_cut_keeps_what_follows_it(db):
    chat(db, PROMPT[:-2])
    db.redact(POLICY)
    assert title_of(db) == f"{START}{MARKER} tod"


def test_a_fork_in_another_scope_loses_the_piece_with_the_entry(db):
    chat(db, PROMPT[:60], scope="s").fork("fork").close()
    db.move("fork", scope="s", to_scope="t")
    db.redact(POLICY, scope="s")
    assert title_of(db, "fork", "t") == START + MARKER


@pytest.mark.parametrize("batches", range(1, 4))
def test_a_redaction_that_was_stopped_finishes_it(db, monkeypatch, batches):
    chat(db, PROMPT[:50])
    next_batch, left = redacting._next_batch, iter(range(batches))

    def until_stopped(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return next_batch(*arguments)

    monkeypatch.setattr(redacting, "_VALUES_PER_BATCH", 1)
    monkeypatch.setattr(redacting, "_next_batch", until_stopped)
    with pytest.raises(KeyboardInterrupt):
        db.redact(POLICY)
    monkeypatch.undo()
    db.redact(POLICY)
    assert title_of(db) == START + MARKER


def test_a_title_that_its_markers_make_too_long_is_shortened(db):
    db.create("a", labels={"title": "pin " * 250})
    assert db.redact(Policy(redact={"x": "pin"})) == ([("", "a")], [])
    assert title_of(db) == " ".join(["[REDACTED:x]"] * 78) + "…"
