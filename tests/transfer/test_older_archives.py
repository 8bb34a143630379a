"""What the last release without sources imported is updated without a doubled or a lost line."""

import copy
from datetime import timedelta

import pytest

from sessiondb import Policy, formats
from tests.support import releases
from tests.support.crossings.files import CLAUDE, CODEX, MAIN, SECRETS, SUBAGENT, TOOLS, Files
from tests.support.crossings.model import Kept, hidden

pytestmark = pytest.mark.every_engine

TOKEN, DOOR = SECRETS["github-token"], SECRETS["door"]

OLD = """
    from sessiondb import Policy, formats
    assert not hasattr(formats, "standing_rules")
    db = connect()
    def update():
        assert not formats.import_files(db, args[0], update=True).errors
    def get(id):
        return next(session for session in db.list() if session.id == id)
    def erase_last(id):
        session = get(id)
        session.set_branch("main", next(session.entries(last=1)).parent)
        session.trim()
    while code := hear():
        exec(code)
        say()
    db.close()
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return releases.unpack(releases.SECOND_RELEASE, tmp_path_factory.mktemp("release")) or pytest.skip("no git history")


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path / "tools")


@pytest.fixture
def old(crew, release, files):
    """Runs statements in that release."""
    return crew.start(OLD, files.folder, cwd=release)


@pytest.fixture(params=["migrated", "restored"])
def upgrade(request, old, connect, target, tmp_path):
    def upgrade():
        old.ask(f"formats.dump(db, {str(tmp_path / 'dump.jsonl')!r})")
        old.say(None)
        old.finish()
        if request.param == "migrated":
            releases.migrate(target)
            return connect()
        db = connect(":memory:")
        assert formats.restore(db, tmp_path / "dump.jsonl").errors == []
        return db

    return upgrade


def update(db, files):
    report = formats.import_files(db, files.folder, update=True)
    assert report.errors == []
    return report


def texts(db, branch=MAIN):
    """By id. No line may be there twice."""
    found = {session.id: Kept.of(session) for session in db.list()}
    for kept in found.values():
        assert len({item[1:3] for item in kept.entries.values()}) == len(kept.entries)
    assert len(found) == len(db.list())
    return {id: [item.text for item in kept.branches.get(branch, ())] for id, kept in found.items()}


def written(chat, branch=MAIN, labels=("github-token",)):
    return [hidden(line.text, labels) for line in chat.lines[branch]]


def test_plain_redacted_and_moved_sessions_go_on(old, upgrade, files):
    plain, redacted, moved = ([files.begin(tool, "beans", text) for tool in TOOLS] for text in ("", TOKEN, ""))
    renamed = list(map(files.fork, plain))
    old.ask("update(); db.redact(Policy(secrets=True))")
    for chat in moved:
        old.ask(f"db.move({chat.id!r}, scope={files.name(chat)[0]!r}, to_scope='elsewhere')")
    for chat in renamed[:2]:  # pi's lines do not have its id
        old.ask(f"db.move({chat.id!r}, scope={files.name(chat)[0]!r}, to_id={chat.tool!r})")
    db = upgrade()
    assert db.prune(older_than=timedelta(0), keep_latest=0).spared == {"archived": 12}
    for tool in TOOLS:
        files.rename_project(tool)
    for _ in range(2):
        for chat in files.conversations:
            files.grow(chat, TOKEN if chat in redacted else "leeks")
        assert update(db, files).warnings == []
        assert texts(db) == {
            chat.tool if chat in renamed[:2] else chat.id: written(chat) for chat in files.conversations
        }
    assert db.check() == []


def test_what_was_trimmed_stays_away_if_the_file_has_not_changed_since(old, upgrade, files):
    chats = [files.begin(tool, "beans", "oops") for tool in TOOLS]
    old.ask("update()")
    for chat in chats:
        old.ask(f"erase_last({chat.id!r})")
    db = upgrade()
    update(db, files)
    for chat in chats:
        files.grow(chat, "leeks")
    update(db, files)
    assert texts(db) == {chat.id: written(chat)[::2] for chat in chats}


def test_what_is_erased_before_the_first_update_stays_away(old, upgrade, files):
    chats = [files.begin(tool, "beans", "oops", "no") for tool in TOOLS]
    old.ask("update()")
    db = upgrade()
    for chat in chats:
        [session] = [session for session in db.list(labels={"tool": chat.tool}) if session.id == chat.id]
        session.pop()
        session.set_branch("main", next(session.entries(last=1)).parent)
        session.trim()
        files.grow(chat, "leeks")
    update(db, files)
    assert texts(db) == {chat.id: written(chat)[::3] for chat in chats}
    assert [name for session in db.list() for name in session.pages.names("/import")] == []


def test_redacting_again_ties_a_rule_to_the_sessions_that_have_its_markers(old, upgrade, files):
    chats = [files.begin(tool, DOOR) for tool in TOOLS]
    old.ask("update(); db.redact(Policy(redact={'door': 'DOOR-[0-9]+'}))")
    db = upgrade()
    assert db.redact(Policy(redact={"door": "DOOR-[0-9]+"})).changed == []
    for chat in chats:
        files.grow(chat, DOOR)
    assert len(formats.import_files(db, files.folder, update=True).errors) == 3
    assert texts(db) == {chat.id: written(chat, labels=["door"])[:1] for chat in chats}


def test_a_rule_that_is_not_known_is_asked_for(old, upgrade, files):
    chats = [files.begin(tool, DOOR) for tool in TOOLS]
    old.ask("update(); db.redact(Policy(redact={'door': 'DOOR-[0-9]+'}))")
    db = upgrade()
    for chat in chats:
        files.grow(chat, "leeks")
    assert ["'door'" in warning.cause for warning in update(db, files).warnings] == [True] * 3
    assert texts(db) == {chat.id: written(chat, labels=["door"]) for chat in chats}


@pytest.mark.parametrize("is_updated_at_once", [False, True])
def test_subagents_that_grew_between_updates(old, upgrade, files, is_updated_at_once):
    chat = files.begin(CLAUDE, "beans")
    files.grow(chat, "one", branch=SUBAGENT)
    files.describe_subagent(chat, "about")
    for text in ("two", "three"):
        old.ask("update()")
        files.grow(chat, text, branch=SUBAGENT)
    old.ask("update()")
    db = upgrade()
    if is_updated_at_once:
        assert update(db, files).imported == []
    for text in ("four", "five"):
        files.grow(chat, text, branch=SUBAGENT)
        assert update(db, files).warnings == []
        found = texts(db, SUBAGENT)[chat.id]
        assert [text for text in found if text != chat.metadata.text] == written(chat, SUBAGENT)
        assert (found.count(chat.metadata.text), set(db.latest().branches())) == (1, {MAIN, SUBAGENT})


@pytest.mark.parametrize("has_grown", [False, True])
def test_a_rewrite_that_was_left_beside_main_becomes_main(old, upgrade, files, has_grown):
    chat = files.begin(CODEX, "beans", "leeks")
    old.ask("update()")
    earlier = copy.deepcopy(chat)
    files.reformat(chat)
    files.grow(chat, "kale")
    old.ask(f"update(); assert 'main~2' in get({chat.id!r}).branches()")
    db = upgrade()
    if has_grown:
        files.grow(chat, "peas")
    update(db, files)
    assert (texts(db), texts(db, "main~2")) == ({chat.id: written(chat)}, {chat.id: written(earlier)})
    assert set(db.latest().branches()) == {MAIN, "main~2"}
