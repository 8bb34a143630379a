import copy
import os
import shutil
from datetime import timedelta

import pytest

from sessiondb import InvalidInputError, Policy, PolicyChangedError, ProjectPolicy, RefusedError, SessionDBError
from sessiondb.policy import rules
from tests.support import bytes_on_disk, ids

RULES = {"redact": {"pin": r"PIN\d+"}, "withhold": {"private": "PRIVATE"}, "refuse": {"never": "NEVER"}}
MARK = "[REDACTED:pin]"


@pytest.fixture
def decisions():
    return []


@pytest.fixture
def pages(connect, decisions):
    return connect(policy=Policy(**RULES, on_decision=lambda *decision: decisions.append(decision))).create().pages


@pytest.mark.parametrize(("value", "kept"), [
    ("a PIN1 b PIN22", f"a {MARK} b {MARK}"),
    ({"x": ["é\nPIN1\ud83c", 1]}, {"x": [f"é\n{MARK}\ud83c", 1]}),
    ({"list": ["a", {"deep": {"er": "PRIVATE"}}, "b"], "k": 1}, {"list": ["a", "b"], "k": 1}),
    ({"field": {"deep": "PRIVATE", "sibling": 1}, "k": 1}, {"k": 1}),
    ([["a", "PRIVATE"], ("PIN1 PRIVATE",), {"k": "PRIVATE"}], [["a"], []]),
    ({"type": "thinking", "signature": "PIN1 PRIVATE", "x": {"type": "reasoning", "encrypted_content": "PIN1"}},) * 2,
    ({"signature": ["PIN1", {"signature": {"y": "PIN1"}}]}, {"signature": [MARK, {"signature": {"y": MARK}}]}),
    (b"clean \xff", b"clean \xff"),
], ids=range(8))  # fmt: skip
def test_what_is_stored_of_a_value(pages, value, kept):
    original = copy.deepcopy(value)
    assert pages.put("p", value).value == pages["p"] == kept
    assert value == original


@pytest.mark.parametrize("value", [
    "PRIVATE", ["NEVER"], {"type": "thinking", "signature": "NEVER"}, [["PRIVATE NEVER"]], {"PIN1": 1},
    [{"a": {"PRIVATE": 1}}], b"\xff PIN1", b"PRIVATE",
], ids=repr)  # fmt: skip
def test_what_cannot_be_mended_is_refused(pages, value):
    with pytest.raises(RefusedError):
        pages.update(fine=1, p=value)
    assert len(pages) == 0


def test_on_decision_gets_action_label_and_place(pages, decisions):
    pages["p"] = {"a": ["PIN1 PIN2", "PRIVATE"]}
    for name, value in (("p", {"ok": "PIN1", "PIN1": "NEVER"}), ("PIN1", 1)):
        with pytest.raises(RefusedError, match="'pin'"):
            pages[name] = value
    assert decisions == [
        ("redact", "pin", "pages['p'].a[0]"), ("withhold", "private", "pages['p'].a[1]"),
        ("refuse", "pin", "pages['p'][...]"), ("refuse", "never", "pages['p'][...]"),
        ("refuse", "pin", "the page name"),
    ]  # fmt: skip


@pytest.mark.parametrize(("options", "text", "kept"), [
    ({"redact": {"x": "abc", "y": "bcde"}}, "abcdef", "[REDACTED:x]f"),
    ({"redact": {"x": "RED", "y": "x"}}, "RED x [REDACTED:other]",
     "[REDACTED:x] [REDACTED:y] [[REDACTED:x]ACTED:other]"),
    ({"redact": {"x": "a"}, "refuse": {"y": "REDACTED"}}, "a", "[REDACTED:x]"),
    ({"redact": {"x": r"^a|\bb$"}}, "a a\nb", "[REDACTED:x] a\n[REDACTED:x]"),
    ({"redact": {"x": r"a\C"}}, "aéz", "[REDACTED:x]z"),
    ({"redact": {"x": "a.b"}}, "a\ud83cb", "[REDACTED:x]"),
])  # fmt: skip
def test_rules_see_the_original_and_leave_their_own_markers_alone(connect, options, text, kept):
    pages = connect(policy=Policy(**options)).create().pages
    assert pages.put("p", text).value == kept
    assert pages.put("p", kept).value == kept


def test_refuse_sees_what_redact_would_hide_and_bytes_are_seen_across_invalid_utf8(connect):
    pages = connect(policy=Policy(redact={"x": "ab"}, refuse={"y": "b.c", "z": "é"})).create().pages
    for value in ("ab c", b"b\xffc", "é".encode(), "é".encode("latin-1")):
        with pytest.raises(RefusedError):
            pages["p"] = value


def test_keep_can_be_changed(connect):
    pages = connect(policy=Policy(**RULES, keep=["mine"])).create().pages
    assert pages.put("p", {"mine": "PIN1", "signature": "PIN1"}).value == {"mine": "PIN1", "signature": MARK}


def test_generated_ids_are_exempt(connect):
    db = connect(policy=Policy(refuse={"any digit": r"\d"}))
    with db.open() as session, db.claim() as claim, session.fork() as fork:
        claim.publish(owner=os.getpid())
        fork.set_branch("side", fork.append("text").id)
        db.create("child", parent=session.id)
        db.directory(session.id)
    db.open(session.id).close()
    assert len(db.list()) == 4


def test_what_was_stored_before_can_be_used_and_deleted_but_is_not_copied(db, connect):
    old = db.create("PIN1", scope="PIN2", data={"k": "PIN3"})
    old.pages["PIN4"] = "PIN5"
    old.append("NEVER", id="PIN6", branch="PIN7")
    strict = connect(policy=Policy(**RULES))
    with strict.open("PIN1", scope="PIN2") as session:
        session.append("x", id="PIN6", branch="PIN7", exist_ok=True)
        with session.fork("copy") as fork:
            assert (fork.data, dict(fork.pages), fork.entry("PIN6").data) == ({"k": MARK}, {"PIN4": MARK}, "NEVER")
        session.pages["PIN4"] = 1
        session.set_branch("PIN7", None)
        assert (session.trim(), session.pages.delete("PIN4"), session.delete()) == (1, True, True)


@pytest.mark.parametrize(("pattern", "cause"), [
    ("hunter2(", "missing \\)"), ("(?<=hunter2)x", "invalid perl operator"), ("(hunter2)?", "empty"), ("", "empty"),
    (r"hunter2|\b", "empty"), (5, "must be a string"),
])  # fmt: skip
def test_a_bad_rule_is_refused_by_label_and_not_quoted(pattern, cause, capfd):
    with pytest.raises(InvalidInputError, match=f"'mine'.*{cause}") as refusal:
        Policy(withhold={"mine": pattern})
    assert "hunter2" not in str(refusal.value) + capfd.readouterr().err


@pytest.mark.parametrize(
    "options", [{"redact": ["x"]}, {"redact": {"": "x"}}, {"refuse": {1: "x"}}, {"keep": "k"}, {"on_decision": 1}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(InvalidInputError):
        Policy(**options)


def test_a_search_does_not_backtrack_and_a_write_has_a_budget(connect, monkeypatch):
    pages = connect(policy=Policy(redact={"nested": "(a+)+$", "quadratic": "b.*z|b"})).create().pages
    pages["p"] = "a" * 100_000 + "!"
    monkeypatch.setattr(rules, "BUDGET_SECONDS", 0.01)
    for value in ("b" * 1_000_000, ["b" * 3000] * 10_000):
        with pytest.raises(RefusedError, match=r"'quadratic'.*budget"):
            pages["q"] = value
    assert list(pages) == ["p"]


def test_re2_is_imported_only_with_a_policy(db, crew):
    code = (
        "connect().create(); a = 're2' in sys.modules; sessiondb.Policy(secrets=True); say([a, 're2' in sys.modules])"
    )
    assert crew.start(code).hear() == [False, True]


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project" / ".sessiondb").mkdir(parents=True)
    return tmp_path / "project"


def write_policy(project, text, encoding="utf-8"):
    (file := project / ".sessiondb" / "policy.toml").write_bytes(text.encode(encoding))
    return file


def test_a_project_can_only_tighten(connect, project, tmp_path):
    (tmp_path / "global.toml").write_text("secrets = true\n[redact]\nname = 'global'")
    write_policy(project, "secrets = false\n[redact]\nname = 'local'")
    db = connect(policy=ProjectPolicy(base=Policy(redact={"name": "base"}), global_file=tmp_path / "global.toml"))
    data = {"k": ["base global local", "ghp_" + "aB3" * 12]}
    assert db.create(scope=project, data=data).data["k"] == [
        " ".join(["[REDACTED:name]"] * 3),
        "[REDACTED:github-token]",
    ]
    assert db.create(scope=tmp_path, data=data).data["k"][0].endswith(" local")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(connect, project, encoding):
    file = write_policy(project, "# é\r\n\r\n[redact]\r\npin = 'PIN\\d+'\r\n", encoding)
    for policy in (ProjectPolicy(), Policy.from_file(file)):
        assert connect(policy=policy).create(scope=project, data={"k": "PIN1"}).data == {"k": MARK}


@pytest.mark.parametrize(("text", "cause"), [
    ("keep = ['x']", "unknown key 'keep'"), ("[Redact]", "unknown key 'Redact'"), ("secrets = 'yes'", "true or false"),
    ("redact = 'x'", "must map labels"), ("[refuse]\nbad = '('", "rule 'bad'"), ("[refuse]\nbad = 'x*'", "rule 'bad'"),
    ('[redact]\nx = "\\d"', "line 2.*single quotes"), ("[redact]\nx = 'x'\nsecrets = true", "above the first table"),
    ("# é", "not UTF-8"), ("#" * (1024 * 1024 + 1), "1 MiB"),
], ids=range(10))  # fmt: skip
def test_a_bad_file_refuses_every_write_by_file_and_cause(connect, project, text, cause):
    file = write_policy(project, text, "latin-1")
    with pytest.raises(RefusedError, match=f"policy.toml.*{cause}"):
        connect(policy=ProjectPolicy()).create(scope=project)
    with pytest.raises(InvalidInputError, match=f"policy.toml.*{cause}"):
        Policy.from_file(file)


@pytest.mark.parametrize(
    "make",
    [
        os.mkdir,
        pytest.param(
            lambda file: os.mkfifo(file), marks=pytest.mark.posix_only("Windows has no FIFOs or ordinary links")
        ),
        pytest.param(
            lambda file: os.symlink("missing", file),
            marks=pytest.mark.posix_only("Windows has no FIFOs or ordinary links"),
        ),
    ],
    ids=range(3),
)
def test_a_file_that_cannot_be_read_is_not_taken_for_none(connect, project, make):
    make(project / ".sessiondb" / "policy.toml")
    with pytest.raises(RefusedError, match=r"policy\.toml"):
        connect(policy=ProjectPolicy()).create(scope=project)


def test_a_scope_must_be_a_project(connect, project, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(project))
    monkeypatch.chdir(project)
    db = connect(policy=ProjectPolicy())
    for scope in ("", ".sessiondb", "/", "/./", project, f"{project}/.sessiondb/..", project / "absent"):
        for write in (db.create, db.open, db.claim):
            with pytest.raises(RefusedError, match="scope"):
                write(scope=scope)


def test_an_edit_is_noticed_even_if_size_and_time_stay(connect, project):
    file = write_policy(project, "[redact]\npin = 'AAA'")
    pages, before = connect(policy=ProjectPolicy()).create(scope=project).pages, file.stat()
    pages["p"] = "BBB"
    write_policy(project, "[redact]\npin = 'BBB'")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert pages.put("p", "BBB").value == MARK


def tighten(project):
    write_policy(project, "[refuse]\nnew = 'MARKER'")


@pytest.mark.parametrize("change", [tighten, shutil.rmtree])
def test_a_change_between_admit_and_commit_leaves_the_store_unchanged_and_the_draft_dirty(
    connect, project, path, change
):
    draft = connect(policy=ProjectPolicy()).draft(scope=project)
    draft.add("a", {"k": "MARKER" * 1_000_000})
    prepared, before = draft.prepare().admit(), bytes_on_disk(path, path.with_name("state.db-wal"))
    change(project)
    with pytest.raises(PolicyChangedError):
        prepared.commit()
    assert (bytes_on_disk(path, path.with_name("state.db-wal")) == before, draft.dirty, type(draft.last_error)) == (
        True,
        True,
        PolicyChangedError,
    )
    with pytest.raises(RefusedError):
        draft.save()


@pytest.mark.parametrize("change", [tighten, shutil.rmtree])
def test_a_change_during_a_write_or_a_transaction_is_noticed(connect, project, change):
    racing = connect(policy=ProjectPolicy(base=Policy(**RULES, on_decision=lambda *_: change(project))))
    with pytest.raises(PolicyChangedError):
        racing.create(scope=project, data={"k": "PIN1 MARKER"})
    shutil.rmtree(project, ignore_errors=True)
    (project / ".sessiondb").mkdir(parents=True)
    with pytest.raises(PolicyChangedError), racing.transaction():
        racing.create(scope=project, data={"k": "MARKER"})
        change(project)
    assert racing.list() == []


def test_deleting_releasing_and_pruning_need_no_policy(connect, project):
    db, scope = connect(policy=ProjectPolicy()), str(project)
    for name in "abcd":
        db.create(name, scope=scope).pages["p"] = 1
    db.directory("a", scope=scope)
    claim, draft = db.claim("e", scope=scope), db.draft(scope=scope)
    shutil.rmtree(project)
    claim.release()
    del draft["b"], draft["c"].pages["p"]
    assert draft.save() == (["c"], ["b"], [], [])
    with db.open("a", scope=scope) as session:
        assert session.pages.delete("p") and session.delete() and db.delete_directory("a", scope=scope)
    assert db.delete("c", scope=scope)
    assert ids(db.list()) == ["d"]
    assert db.prune(older_than=timedelta(0), keep_latest=0).sessions == [(scope, "d")]


def test_a_dead_owners_name_does_not_let_a_session_into_a_project_that_is_gone(connect, project, dead):
    db = connect(policy=ProjectPolicy())
    scope = db.create("a", scope=project, owner=dead).scope
    shutil.rmtree(project)
    with pytest.raises(RefusedError):
        db.open("a", scope=scope, create=True)


def test_a_marker_in_the_middle_of_a_match_does_not_let_the_rest_through(connect):
    pages = connect(policy=Policy(redact={"pin": "PIN", "block": "<.*>"}, refuse={"key": "BEGIN.*END"})).create().pages
    assert pages.put("p", f"a <b {MARK} c> d").value == "a [REDACTED:block] d"
    with pytest.raises(RefusedError):
        pages["p"] = f"BEGIN a {MARK} b END"


def test_an_anchored_rule_keeps_its_text_out_of_a_failed_writes_error(connect):
    chat = connect(policy=Policy(refuse={"word": "^tulip$"})).create()
    for write in (lambda: chat.append(1, if_tip="tulip"), lambda: chat.fork(at="tulip")):
        with pytest.raises(SessionDBError, match=r"'\[REDACTED:word\]'"):
            write()


@pytest.mark.linux_only("elsewhere a name must be Unicode")
def test_a_project_whose_folder_is_not_utf8_has_its_own_policy(connect, tmp_path):
    project = tmp_path / os.fsdecode(b"r\xe9colte")
    (project / ".sessiondb").mkdir(parents=True)
    (project / ".sessiondb" / "policy.toml").write_text('[redact]\nseed = "tomato"\n')
    session = connect(policy=ProjectPolicy()).create(scope=project, data={"sown": "tomato"})
    assert session.data == {"sown": "[REDACTED:seed]"}


@pytest.mark.parametrize("key", ["user", "user_id"])
@pytest.mark.parametrize("user", ["PIN1", "PRIVATE"])
def test_a_label_that_names_a_user_is_stored_whole_or_refused(db, connect, key, user):
    db.create("older", labels={key: user})
    guarded = connect(policy=Policy(redact={"pin": r"PIN\d"}, withhold={"private": "PRIVATE"}))
    chat = guarded.create("chat", labels={key: "ada"})
    for write in (
        lambda: guarded.create(labels={key: user}),
        lambda: chat.label({key: user, "title": "Beans"}),
        lambda: guarded.get("older").fork(),
    ):
        with pytest.raises(RefusedError, match=f"label '{key}'") as refusal:
            write()
        assert user not in str(refusal.value)
    assert {each.id: each.labels for each in db.list()} == {"older": {key: user}, "chat": {key: "ada"}}
    with guarded.get("older").fork(labels={key: "ben"}) as fork:
        assert fork.labels == {key: "ben"}
