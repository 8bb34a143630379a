"""`--policy` and `scan`."""

import json
import re

import pytest

from sessiondb import ProcessId
from sessiondb.cli.commands import root
from sessiondb.engine import Transaction
from tests.support import by_hand, bytes_on_disk, ids
from tests.support.cli import call, spawn
from tests.support.pi import V3_HEADER, V4_HEADER, node, user, value, write

TOKEN = "ghp" + "_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
MASK = "[REDACTED:flower]"


@pytest.fixture
def policy(tmp_path):
    rules = "redact.flower = 'tulip'\nwithhold.medical = 'diagnosis'\nrefuse.exact = '^a\\nb$'"
    (file := tmp_path / "policy.toml").write_text(rules)
    return file


def scanned(path, policy, *arguments):
    """The findings, which must be the same with and without --json, and give nothing away."""
    plain, as_json = (call(path, "scan", "--policy", policy, *arguments, *more) for more in ([], ["--json"]))
    findings = json.loads(as_json.out)["findings"]
    assert (plain.status, plain.err) == (as_json.status, as_json.err)
    assert plain.status == (4 if findings else 1 if plain.err else 0)
    assert len(plain.out.splitlines()) == len(findings) + 2
    assert not re.search("tulip|diagnosis|private", plain.out + plain.err + as_json.out)
    return findings, plain.err


def places(path, policy, *arguments):
    findings, errors = scanned(path, policy, *arguments)
    assert errors == ""
    return [(finding["id"], finding["place"]) for finding in findings]


def test_the_policy_stands_before_or_after_the_command(path, db, policy):
    db.create("a", data={"flower": "tulip"})
    assert call(path, "--policy", policy, "fork", "a", "b").status == 0
    assert call(path, "fork", "a", "c", "--policy", policy).status == 0
    assert [db.get(id).data["flower"] for id in "abc"] == ["tulip", MASK, MASK]
    assert "twice" in call(path, "--policy", policy, "fork", "a", "--policy", policy).error(2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "no policy file"), ("secret = true", "unknown key"), ("[redact]\nx = '('", "rule 'x'"), ("{}", "TOML")],
)
def test_a_bad_policy_file_is_one_line_before_anything_is_made(path, tmp_path, content, cause):
    file = tmp_path / "bad.toml"
    if content:
        file.write_text(content)
    for command in root.commands:
        line = call(path, command, "--policy", file, *(["--create"] if command == "migrate" else ["x"])).error(2)
        assert cause in line
        assert "bad.toml" in line
    assert "empty" in call(path, "import", "x", "--policy", "").error(2)
    assert not path.parent.exists()


def test_run_does_not_run_under_a_refused_name(path, db, policy, tmp_path):
    outcome = spawn(path, "run", "--policy", policy, "--id", "tulip", "touch", tmp_path / "ran")
    assert "rule 'flower' refuses the id" in outcome.error(125)
    assert not (tmp_path / "ran").exists()


def test_a_run_that_the_policy_refuses_makes_no_store(path, policy):
    assert "rule 'flower'" in spawn(path, "run", "--policy", policy, "--id", "tulip", "true").error(125)
    assert not path.parent.exists()


def test_an_import_goes_on_past_a_refusal(path, db, policy, tmp_path):
    (folder := tmp_path / "pi").mkdir()
    write(folder / "1.jsonl", V3_HEADER | {"id": "one"}, node("a", None, message=user("a\nb")))
    write(folder / "2.jsonl", V3_HEADER | {"id": "two"})
    assert "1.jsonl, line 2: the policy's rule 'exact'" in call(path, "import", folder, "--policy", policy).error(1)
    assert ids(db.list()) == ["two"]


def test_an_error_masks_an_argument_that_its_quoting_would_hide_from_the_rule(path, db, policy):
    assert "no session '[REDACTED:exact]'" in call(path, "--policy", policy, "fork", "a\nb").error(3)


def test_a_copy_warns_that_it_is_not_filtered(path, db, policy, tmp_path):
    db.create("a")
    for command in (["dump"], ["backup", tmp_path / "copy.db"]):
        assert "does not filter" in call(path, "--policy", policy, *command).error(0)


def test_scan_looks_for_secrets_by_default_and_only_reads(path, db):
    chat = db.create("chat", data={"flower": "tulip"})
    assert call(path, "scan", "--json").json == {"findings": []}
    chat.append({"output": ["fine", f"use {TOKEN}"]}, id="e")
    before = bytes_on_disk(path, path.with_name("state.db-wal"))
    status, out, err = call(path, "scan")
    assert (status, err, TOKEN in out) == (4, "", False)
    assert out.startswith("session 'chat': entries['e'].data.output[1]: redact '")
    assert "prune --scrub" in out
    assert bytes_on_disk(path, path.with_name("state.db-wal")) == before


def test_scan_refuses_a_policy_that_could_find_nothing(path, db, policy):
    policy.write_text("")
    outcome = call(path, "scan", "--json", "--policy", policy)
    assert ("no rules" in outcome.error(2), outcome.out) == (True, "")


def test_scan_makes_no_store(path):
    call(path, "scan").error(3)
    assert not path.parent.exists()


def test_scan_finds_values_keys_and_bytes_wherever_they_are(path, db, policy, dead):
    chat = db.create("chat", data={"notes": ["a", "a diagnosis"], "type": "thinking", "signature": "tulip"}, owner=dead)
    chat.pages.update(key={"private tulip": {"in": "tulip"}}, raw=b"\xfftulip", escaped=["a\nb"])
    chat.append("tulip", id="rewound")
    chat.set_branch("main", None)
    chat.append(["x" * 100_000, "tulip"], id="large", branch="side")
    findings, _ = scanned(path, policy)
    assert {(f["scope"], f["id"], f["uid"], f["shared"]) for f in findings} == {("", "chat", chat.uid, False)}
    assert [(f["place"], f["action"], f["label"]) for f in findings] == [
        ("data.notes[1]", "withhold", "medical"),
        ("pages['escaped'][0]", "refuse", "exact"),
        ("pages['key'][...]", "refuse", "flower"),
        ("pages['key'][...].in", "redact", "flower"),
        ("pages['raw']", "refuse", "flower"),
        ("entries['large'].data[1]", "redact", "flower"),
        ("entries['rewound'].data", "redact", "flower"),
    ]


def test_scan_finds_every_kind_of_name_and_shows_none(path, db, policy):
    name = "private tulip"
    session = db.create(name, scope=name, parent=name, owner=ProcessId(1, host=name))
    session.pages[name] = "tulip"
    session.append("tulip", id=name, kind=name, branch=name)
    db.directory(name, scope="temporary", temporary=True)
    with db.claim(name):
        found = places(path, policy)
    assert {id for id, _ in found} == {MASK}
    assert [place for _, place in found] == [
        *("the scope", "the id", "the parent", "the owner", "a branch name", "a page name", "pages[...]"),
        *("an entry id", "entries[...].kind", "entries[...].data"),
        *("the id of a claim", "the id of a temporary directory"),
    ]
    assert f"session '{MASK}' in scope '{MASK}' (uid {session.uid}):" in call(path, "scan", "--policy", policy).out


def test_scan_passes_over_generated_names(path, db, policy, tmp_path):
    policy.write_text("refuse.any = '[0-9]{4}|[0-9a-f]{8}|^main$|^message$'")
    session = db.create(owner=ProcessId.current())
    session.append(1)
    session.fork().close()
    assert call(path, "import", write(tmp_path / "pi.jsonl", V4_HEADER, value(1, "a/b", "", 1))).status == 0
    assert places(path, policy) == []
    session.append(1, id="12345678")
    assert places(path, policy) == [(session.id, "an entry id")]


def test_scan_reports_a_shared_entry_once_under_a_session_that_sees_it(path, db, policy):
    first = db.create("first")
    first.append("tulip", id="all")
    with first.fork("second") as second:
        second.append("tulip", id="own")
    first.append("tulip", id="later")
    found = [(f["id"], f["place"], f["shared"]) for f in scanned(path, policy)[0]]
    assert sorted(found) == [
        ("first", "entries['all'].data", True),
        ("first", "entries['later'].data", True),
        ("second", "entries['own'].data", False),
    ]


def test_scan_of_a_chain_of_forks_is_linear(path, db, policy, monkeypatch):
    def queries_after(forks):
        with db.transaction():
            session = db.create(scope=str(forks))
            for _ in range(forks):
                session.extend(["kept", "rewound"])
                session.set_branch("main", next(session.entries(last=2)).id)
                session.close()
                session = session.fork()
            session.close()
        rows = []
        with monkeypatch.context() as patch:
            patch.setattr(Transaction, "all", lambda *given: rows.append(found := original(*given)) or found)
            assert call(path, "scan", "--policy", policy, "--scope", forks).status == 0
        return sum(len(found) + 1 for found in rows)

    original = Transaction.all
    assert queries_after(80) < 4.5 * queries_after(20)


def test_scan_finds_what_awaits_a_prune(path, db, policy):
    db.create("deleted", scope="a").append("tulip", id="one")
    db.delete("deleted", scope="a")
    trimmed = db.create("trimmed", scope="b")
    trimmed.append("tulip", id="two")
    trimmed.set_branch("main", None)
    trimmed.trim()
    db.create("by hand", scope="c", data={"x": "tulip"})
    by_hand(path, "DELETE FROM sessions WHERE id = 'by hand'")
    assert places(path, policy) == [(None, "entries['two'].data"), (None, "entries['one'].data"), (None, "data.x")]
    assert places(path, policy, "--scope", "b") == [(None, "entries['two'].data")]
    assert "awaiting a prune" in call(path, "scan", "--policy", policy).out
    db.prune()
    assert places(path, policy) == []


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE session_data SET data = '{\"private' WHERE session_key = 1",
        "DELETE FROM session_data WHERE session_key = 1",
        "UPDATE pages SET value = CAST(x'ff' AS TEXT)",
        "UPDATE pages SET name = x'00'",
        "UPDATE entries SET value = '[' WHERE id = 'a'",
        "UPDATE entries SET id = x'00', seq = 'x' WHERE id = 'a'",
        "DELETE FROM entries WHERE id = 'b'",
        "UPDATE branches SET tip = 'x'",
        "UPDATE branches SET tip = tip + 200000000",
        "UPDATE runs SET parent = 1 << 40",
        "UPDATE sessions SET id = x'00' WHERE id = 'damaged'",
    ],
)
def test_scan_reports_damage_and_goes_on(path, db, policy, damage):
    session = db.create("damaged")
    session.pages["p"] = 1
    for id, text in (("a", "fine"), ("b", "fine"), ("c", "tulip")):
        session.append(text, id=id)
    db.create("sound", data={"x": "tulip"})
    by_hand(path, damage)
    findings, errors = scanned(path, policy)
    assert [finding["place"] for finding in findings] == ["entries['c'].data", "data.x"]
    assert errors.startswith("sessiondb: error: session ")


def test_scan_does_not_pass_over_a_session_that_its_family_disowns(path, db, policy):
    db.create("a", data={"x": "tulip"})
    by_hand(path, "UPDATE sessions SET family = CAST(x'ff' AS TEXT)")
    assert places(path, policy) == [("a", "data.x")]


def test_scan_searches_damaged_text_as_it_is_and_never_calls_a_damaged_store_clean(path, db, policy):
    db.create("a")
    by_hand(path, "UPDATE session_data SET data = '{tulip'")
    assert "damaged" in call(path, "scan").err
    by_hand(path, "UPDATE session_data SET checksum = NULL")
    assert [finding["place"] for finding in scanned(path, policy)[0]] == ["data"]
    assert call(path, "scan").status == 1
