"""What all the framework integrations promise. None of this imports a framework."""

import ast
import asyncio
import contextlib
import contextvars
import importlib
import re
import sys
import threading
import tomllib
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import sessiondb
from sessiondb import ClaimedError, ClaimLostError, InvalidInputError, aio
from sessiondb.adapting import needs_extra
from sessiondb.adapting.access import Name, StoreAccess
from tests.support import ROOT
from tests.support.aio import on_a_loop

PACKAGE = ROOT / "sessiondb"
ADAPTERS = ("integrations/*.py", "adapting/*.py", "tools/*/adapter.py", "tools/*/adapter/*.py")
THEIR_HELPERS = ("tools/adk/mapping.py", "tools/claude_code/lines.py", "tools/openai_agents/reads.py")
MODULES = sorted(file for pattern in ADAPTERS + THEIR_HELPERS for file in PACKAGE.glob(pattern))
OF_TOOLS = ("sessiondb.adapting", "sessiondb.tools", "sessiondb.toolbox")
PUBLIC = {"sessiondb": {*sessiondb.__all__, "aio"}, "sessiondb.aio": set(aio.__all__)}


@pytest.fixture(scope="module")
def private():
    """The private names that the rest of the package gives to methods and attributes."""
    source = "".join(file.read_text(encoding="utf-8") for file in set(PACKAGE.rglob("*.py")) - set(MODULES))
    return set(re.findall(r"(?:^ +def |^ +async def |\bself\.)(_[a-z]\w*)", source, re.M))


def trespasses(source, private):
    def is_public(dotted):
        module, _, name = dotted.rpartition(".")
        ours = dotted.partition(".")[0] in ("sessiondb", "")
        return not ours or dotted in PUBLIC or name in PUBLIC.get(module, ()) or dotted.startswith(OF_TOOLS)

    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                used = [alias.name for alias in names]
            case ast.ImportFrom(module, names, level):
                used = [f"{'.' * level}{module}.{alias.name}" for alias in names]
            case ast.Attribute(ast.Name("self"), _):
                used = []
            case ast.Attribute(_, name) | ast.Call(ast.Name("getattr"), [_, ast.Constant(name), *_]) if name in private:
                used = [f".{name}"]
            case ast.Attribute(ast.Name("sessiondb" | "aio" as module), name):
                used = [f"sessiondb.aio.{name}" if module == "aio" else f"sessiondb.{name}"]
            case _:
                used = []
        yield from (name for name in used if not is_public(name))


@pytest.mark.parametrize("module", MODULES, ids=lambda module: str(module.relative_to(PACKAGE)))
def test_integrations_use_the_public_api_alone(module, private):
    assert list(trespasses(module.read_text(encoding="utf-8"), private)) == []


def test_the_check_on_the_public_api_sees_each_way_around_it(private):
    for source in (
        "import sessiondb.core.shared",
        "from sessiondb import values",
        "from sessiondb.errors import BusyError",
        "from sessiondb.aio import workers",
        "from ..core import Core",
        "sessiondb.arguments.id(1)",
        "aio.workers",
        "self.db._core",
        "getattr(db, '_core')",
    ):
        assert list(trespasses(source, private)), source


@pytest.mark.parametrize(
    ("module", "extra", "package"),
    [
        ("openai_agents", "openai-agents", "agents"),
        ("adk", "adk", "google.adk"),
        ("agent_framework", "agent-framework", "agent_framework"),
        ("claude", "claude", "claude_agent_sdk"),
        ("langgraph", "langgraph", "langgraph"),
        ("pydantic_ai", "pydantic-ai", "pydantic_ai"),
        ("strands", "strands", "strands"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, module, extra, package):
    for name in [
        name
        for name in sys.modules
        if re.match(rf"sessiondb\.(integrations\.{module}|tools\.{module}\w*\.adapter)", name)
    ]:
        monkeypatch.delitem(sys.modules, name)
    for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf"'{extra}' extra") as error:
        importlib.import_module(f"sessiondb.integrations.{module}")
    assert "pip" not in str(error.value)
    assert (
        extra
        in tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    )


def test_another_missing_module_is_not_blamed_on_the_extra():
    with pytest.raises(ImportError, match="No module named"), needs_extra("claude", "claude_agent_sdk"):
        importlib.import_module("no_such_module")


@pytest.fixture
def sessions(connect):
    return StoreAccess(connect(durability="normal"))


def claim(sessions, id="chat", wait=0.0, lease=None):
    return sessions.claim(id, scope="", wait=wait, lease=lease)


def add(sessions, value):
    sessions.write("chat", lambda session: session.append(value), scope="")


def log(sessions):
    return sessions.read("chat", lambda session: [entry.data for entry in session.entries()], scope="")


def test_a_path_is_not_a_store_and_a_claim_needs_an_id(sessions, path):
    with pytest.raises(InvalidInputError, match="connect first"):
        StoreAccess(path)
    with pytest.raises(InvalidInputError):
        claim(sessions, None)


@pytest.mark.every_engine
def test_only_the_object_that_holds_a_claim_writes_under_it(sessions):
    other = StoreAccess(sessions.db)
    add(sessions, 1)
    add(other, 2)
    with pytest.raises(KeyError), claim(sessions):
        add(sessions, 3)
        with pytest.raises(ClaimedError):
            add(other, "no")
        assert log(other) == [1, 2, 3]
        raise KeyError
    add(other, 4)
    add(sessions, 5)
    assert (log(sessions), sessions.db.claims()) == ([1, 2, 3, 4, 5], [])


@pytest.mark.every_engine
@on_a_loop
async def test_the_holder_of_a_claim_writes_its_own_session(sessions):
    with claim(sessions) as held:
        assert held.session() is None
        held.publish({"user": "ada"})
        add(sessions, 1)
        held.session().append(2)
    async with claim(sessions) as held:
        await (await held.session()).append(3)
        add(sessions, 4)
    assert (log(sessions), sessions.db.get("chat").data, sessions.db.claims()) == ([1, 2, 3, 4], {"user": "ada"}, [])


@pytest.mark.every_engine
def test_a_deleted_session_is_made_anew_also_under_a_claim(sessions, db):
    add(sessions, 1)
    db.delete("chat")
    add(sessions, 2)
    assert log(sessions) == [2]
    with claim(sessions):
        assert (sessions.delete("chat", scope=""), sessions.delete("chat", scope="")) == (True, False)
        assert log(sessions) is None
        add(sessions, 3)
        assert (log(sessions), len(db.claims())) == ([3], 1)


def test_a_kept_handle_neither_shows_nor_writes_a_dead_owners_session(sessions, crew):
    owner = crew.sleeper()
    sessions.db.create("chat", owner=owner.pid).append(1)
    assert log(sessions) == [1]
    writer = StoreAccess(sessions.db)
    add(writer, 2)
    owner.kill()
    assert log(sessions) is None
    add(writer, 3)
    assert log(sessions) == [3]


def test_a_new_session_has_the_protocol_also_under_a_claim(db):
    sessions = StoreAccess(db, protocol=7)
    add(sessions, 1)
    with claim(sessions, "claimed"):
        sessions.write("claimed", lambda session: session.append(1), scope="")
    assert [session.protocol for session in db.list()] == [7, 7]


@pytest.mark.every_engine
def test_a_session_whose_creation_was_rolled_back_is_made_again(sessions):
    with claim(sessions):
        with pytest.raises(KeyError), sessions.db.transaction():
            add(sessions, 1)
            raise KeyError
        add(sessions, 2)
    assert log(sessions) == [2]


@pytest.mark.every_engine
def test_a_displaced_holder_reads_but_writes_nothing(connect, clock):
    sessions, usurper = StoreAccess(connect(clock=clock)), StoreAccess(connect(clock=clock))
    with claim(sessions, lease=600):
        add(sessions, 1)
        clock.now += 601
        with claim(usurper):
            add(usurper, 2)
        for write in (lambda: add(sessions, "no"), lambda: sessions.delete("chat", scope="")):
            with pytest.raises(ClaimLostError):
                write()
        assert log(sessions) == [1, 2]


@pytest.mark.every_engine
@pytest.mark.parametrize("shared", [False, True], ids=["two-contexts", "one-context-object"])
@pytest.mark.parametrize("first_to_end", ["displaced", "next"])
def test_each_of_two_runs_writes_under_its_own_claim_and_releases_it(connect, clock, shared, first_to_end):
    sessions = StoreAccess(connect(clock=clock))
    runs = {"displaced": contextvars.Context(), "next": contextvars.Context()}
    blocks = {"displaced": (first := claim(sessions, lease=600)), "next": first if shared else claim(sessions)}
    runs["displaced"].run(first.__enter__)
    runs["displaced"].run(add, sessions, 1)
    clock.now += 601
    runs["next"].run(blocks["next"].__enter__)
    runs["next"].run(add, sessions, 2)
    for caller in (runs["displaced"], contextvars.Context()):  # the second could belong to either run
        with pytest.raises(ClaimLostError):
            caller.run(add, sessions, "no")

    runs.pop(first_to_end).run(blocks.pop(first_to_end).__exit__)
    if first_to_end == "displaced":
        add(sessions, 3)
        assert (log(sessions), len(sessions.db.claims())) == ([1, 2, 3], 1)
    else:
        with pytest.raises(ClaimLostError):
            runs["displaced"].run(add, sessions, "no")
        assert (log(sessions), sessions.db.claims()) == ([1, 2], [])
    runs.popitem()[1].run(blocks.popitem()[1].__exit__)


@pytest.mark.every_engine
def test_a_known_run_that_outlives_its_block_is_an_unclaimed_writer(sessions):
    def write_after_another_claim():
        with claim(sessions, "other"):
            add(sessions, "no")

    with claim(sessions):
        add(sessions, 1)
        block = sessions.block(Name("", "chat"))
    with sessions.under(block):
        add(sessions, 2)
    with claim(sessions):
        add(sessions, 3)
        for write in (
            lambda: add(sessions, "no"),
            lambda: sessions.delete("chat", scope=""),
            write_after_another_claim,
        ):
            with pytest.raises(ClaimedError), sessions.under(block):
                write()
    assert log(sessions) == [1, 2, 3]


@pytest.mark.every_engine
def test_a_block_may_be_entered_used_and_left_in_three_contexts(sessions):
    """As FastAPI runs a synchronous dependency and its endpoint."""
    for n in range(3):
        stack = contextlib.ExitStack()
        contextvars.copy_context().run(stack.enter_context, claim(sessions))
        contextvars.copy_context().run(add, sessions, n)
        contextvars.copy_context().run(stack.close)
    assert (log(sessions), sessions.db.claims()) == ([0, 1, 2], [])


def test_a_context_whose_blocks_are_left_elsewhere_does_not_keep_them_all(sessions):
    def work():
        for n in range(200):
            stack = contextlib.ExitStack()
            held.add(stack.enter_context(claim(sessions, str(n))))
            contextvars.copy_context().run(stack.close)

    held, worker = weakref.WeakSet(), contextvars.Context()
    worker.run(work)
    assert len(held) < 100


@pytest.mark.every_engine
def test_threads_mix_transactions_and_plain_writes_on_one_handle(sessions):
    def work(n):
        if n % 2:
            return add(sessions, n)
        with sessions.db.transaction():
            return add(sessions, n)

    with claim(sessions), ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(200)))
    assert sorted(log(sessions)) == list(range(200))


@pytest.mark.every_engine
def test_a_write_that_meets_the_end_of_its_claim_lands(sessions):
    for n in range(50):
        with ThreadPoolExecutor(1) as pool, claim(sessions):
            write = pool.submit(add, sessions, n)
        write.result()
    assert log(sessions) == list(range(50))


@on_a_loop
async def test_tasks_that_share_an_object_take_turns_at_a_claim(sessions):
    async def run(n):
        async with claim(sessions, wait=60):
            for _ in range(2):
                await sessions.aio.run(lambda: add(sessions, n))

    await asyncio.gather(*map(run, range(20)))
    assert log(sessions)[::2] == log(sessions)[1::2]


@pytest.mark.every_engine
@on_a_loop
async def test_a_cancelled_run_holds_nothing(sessions):
    inside = threading.Event()

    async def run():
        async with claim(sessions, wait=60):
            inside.set()
            await asyncio.Event().wait()

    tasks = [asyncio.create_task(run()) for _ in range(2)]
    await asyncio.to_thread(inside.wait)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    assert sessions.db.claims() == []
    add(sessions, 1)
