"""What users install works away from the checkout: a wheel, a source distribution, a git URL, and each extra."""

import json
import os
import shutil
import site
import subprocess
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT, need

PROGRAM = """
import sessiondb
with sessiondb.connect("state.db") as db, db.open("chat", create=True) as chat:
    chat.pages["summary"] = "said hello"
    assert db.check() == []
print(sessiondb.__file__)
"""

# What a user of each extra does first. Each has `db`, and prints the text that it wrote and read back.
FIRST_STEPS = {
    "mcp": """
from mcp import Client, StdioServerParameters
db.create("chat").append("hello")
async def main():
    words = ["-m", "sessiondb", "mcp", "--all", "--db", db.location]
    async with Client(StdioServerParameters(command=sys.executable, args=words)) as client:
        print((await client.call_tool("read", {"session": "chat"})).content[0].text.rpartition("> ")[2].split()[0])
asyncio.run(main())
""",
    "prices": """
reply = {"model": "claude-sonnet-4-5", "usage": {"output_tokens": 1000}}
db.create("chat", labels={"tool": "claude-code"}).append({"type": "assistant", "message": reply})
print("hello" if db.usage()[0].cost > 0 else "free")
""",
    "postgres": """
db.create("chat").append("hello")
print(next(db.get("chat").entries()).data)
""",
    "openai-agents": """
from sessiondb.integrations.openai_agents import SessionDBSession
asyncio.run(SessionDBSession("chat", db).add_items([{"role": "user", "content": "hello"}]))
print(asyncio.run(SessionDBSession("chat", db).get_items())[0]["content"])
""",
    "langgraph": """
from sessiondb.integrations.langgraph import SessionDBSaver
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
config = {"configurable": {"thread_id": "chat"}}
state = {"channel_values": {"said": [HumanMessage("hello")]}, "channel_versions": {"said": 1}}
SessionDBSaver(db).put(config, {**empty_checkpoint(), **state}, {}, {"said": 1})
print(SessionDBSaver(db).get(config)["channel_values"]["said"][0].content)
""",
    "pydantic-ai": """
from sessiondb.integrations.pydantic_ai import SessionDBConversationStore
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel
async def chat(store):
    await store.save(await Agent(TestModel()).run("hello", conversation_id="chat"))
    print((await store.load("chat")).messages[0].parts[0].content)
asyncio.run(chat(SessionDBConversationStore(db)))
""",
    "agent-framework": """
from agent_framework import Message
from sessiondb.integrations.agent_framework import SessionDBHistoryProvider
asyncio.run(SessionDBHistoryProvider(db).save_messages("chat", [Message("user", ["hello"])]))
print(asyncio.run(SessionDBHistoryProvider(db).get_messages("chat"))[0].text)
""",
    "strands": """
from sessiondb.integrations.strands import SessionDBStorage
asyncio.run(SessionDBStorage(db).write("memory/greeting.md", b"hello"))
print(asyncio.run(SessionDBStorage(db).read("memory/greeting.md")).decode())
""",
    "adk": """
from google.adk.events import Event
from sessiondb.integrations.adk import SessionDBSessionService
service, key = SessionDBSessionService(db), {"app_name": "garden", "user_id": "ada", "session_id": "chat"}
asyncio.run(service.append_event(asyncio.run(service.create_session(**key)), Event(author="user", message="hello")))
print(asyncio.run(service.get_session(**key)).events[0].content.parts[0].text)
""",
    "claude": """
from sessiondb.integrations.claude import SessionDBStore
key = {"project_key": "garden", "session_id": "chat"}
asyncio.run(SessionDBStore(db).append(key, [{"type": "user", "uuid": "a", "message": {"content": "hello"}}]))
print(asyncio.run(SessionDBStore(db).load(key))[0]["message"]["content"])
""",
}


def run(*command, cwd):
    # PYTHONPATH could lead back to the checkout, and so could git's variables when tests run from a hook.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def copy_source(to):
    """A copy of the tree as it is now, committed or not."""
    ignored = ".git", ".venv*", ".hypothesis", ".*_cache", ".coverage*", "__pycache__", "dist", "scratch"
    by_name = shutil.ignore_patterns(*ignored)

    def leave_out(folder, names):
        return {*by_name(folder, names), *(name for name in names if Path(folder, name, "pyvenv.cfg").exists())}

    return shutil.copytree(ROOT, to / "source", ignore=leave_out)


@pytest.fixture
def source(tmp_path):
    return copy_source(tmp_path)


@pytest.fixture(scope="module")
def shared_wheel(tmp_path_factory):
    return build_wheel(copy_source(tmp_path_factory.mktemp("wheel")), "--wheel")


def build_wheel(source, *options):
    run(sys.executable, "-m", "build", "--outdir", source.parent / "dist", *options, cwd=source)
    (wheel,) = (source.parent / "dist").glob("*.whl")
    return wheel


def create_environment(home, *requirements):
    venv.create(home, symlinks=True)
    pip = sys.executable, "-m", "pip", "--python", home / "bin" / "python", "--disable-pip-version-check"
    run(*pip, "install", "--no-compile", *requirements, cwd=home)


def install(requirement, home):
    """Into a new environment, which borrows its dependencies from this one instead of downloading them."""
    create_environment(home, "--no-deps", requirement)
    # The .pth files of a borrowed folder are not read, so an editable install of the checkout stays out of reach.
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    return home


def assert_library_and_command_work(home):
    python, command = home / "bin" / "python", home / "bin" / "sessiondb"
    imported = Path(run(python, "-c", PROGRAM, cwd=home).strip())
    assert imported.resolve().is_relative_to(home.resolve())
    assert imported.with_name("py.typed").is_file()
    for program in ([command], [python, "-m", "sessiondb"]):
        listed = json.loads(run(*program, "--db", "state.db", "list", "--json", cwd=home))
        assert [session["id"] for session in listed] == ["chat"]


def test_a_wheel_carries_its_migrations_inside_the_package_and_works(source, tmp_path):
    wheel = build_wheel(source, "--wheel")
    with zipfile.ZipFile(wheel) as archive:
        files = set(archive.namelist())
    assert {file.split("/")[0] for file in files if ".dist-info/" not in file} == {"sessiondb"}
    migrations = {f"sessiondb/{file.relative_to(source).as_posix()}" for file in source.glob("migrations/**/*.py")}
    assert "sessiondb/migrations/env.py" in migrations
    assert migrations <= files

    shutil.rmtree(source)
    assert_library_and_command_work(install(wheel, tmp_path / "home"))


def test_a_source_distribution_builds_a_wheel_that_works(source, tmp_path):
    wheel = build_wheel(source)  # with no option, build makes an sdist and then the wheel from that
    assert len(list(wheel.parent.glob("*.tar.gz"))) == 1

    shutil.rmtree(source)
    assert_library_and_command_work(install(wheel, tmp_path / "home"))


def test_an_install_from_a_git_url_works(source, tmp_path):
    git = need("git"), "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    run(*git, "init", cwd=source)
    run(*git, "add", ".", cwd=source)
    run(*git, "commit", "--message", "Snapshot", cwd=source)
    home = install(f"git+{source.as_uri()}", tmp_path / "home")

    shutil.rmtree(source)
    assert_library_and_command_work(home)


def test_every_extra_that_is_for_users_has_first_steps():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    assert extras.keys() - {"test", "test-extras", "torture", "bench", "lint"} == FIRST_STEPS.keys()


@pytest.mark.parametrize("extra", FIRST_STEPS)
def test_an_extra_works_installed_by_itself(shared_wheel, extra, tmp_path, request):
    home = tmp_path / "home"
    location = request.getfixturevalue("postgres").new_url() if extra == "postgres" else "state.db"
    create_environment(home, f"{shared_wheel}[{extra}]")
    program = f"import asyncio, sys, sessiondb\ndb = sessiondb.connect(sys.argv[1]){FIRST_STEPS[extra]}db.close()"
    assert run(home / "bin" / "python", "-c", program, location, cwd=home) == "hello\n"
    shutil.rmtree(home)  # up to hundreds of megabytes, which pytest would keep
