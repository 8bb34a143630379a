"""examples/chat_service.py, with real workers."""

import contextlib
import os
import runpy
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support import ROOT, bytes_on_disk, eventually
from tests.support.proxy import Proxy

EXAMPLE = ROOT / "examples" / "chat_service.py"


@pytest.fixture
def start(db, crew, target):
    """Starts a worker, and returns it with a function that asks it as a user."""

    def start(tool_seconds=0):
        settings = {"DB": target, "TOOL_SECONDS": tool_seconds, "RESUME_SECONDS": 0.1}
        env = os.environ | {f"CHAT_SERVICE_{name}": str(value) for name, value in settings.items()}
        with socket.create_server(("127.0.0.1", 0)) as listener:
            command = [sys.executable, "-m", "uvicorn", "chat_service:app", "--log-level=warning"]
            command += [f"--app-dir={EXAMPLE.parent}", f"--fd={listener.fileno()}"]
            worker = crew.command(command, env=env, pass_fds=[listener.fileno()])
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        client = stack.enter_context(httpx.Client(base_url=url, timeout=120, trust_env=False))

        def ask(user, path, text=None, method=None, **query):
            options = {"json": text and {"text": text}, "params": query, "headers": {"X-User": user}}
            response = client.request(method or ("POST" if text else "GET"), path, **options)
            return response.json() if response.is_success else response.status_code

        return worker, ask

    with contextlib.ExitStack() as stack:
        yield start


@pytest.mark.every_engine
def test_two_workers_serve_two_users_and_one_finishes_what_the_other_was_killed_in(db, target, start):
    (doomed, slow), (_, ask) = start(tool_seconds=600), start()
    assert slow("ada", "/chats/beans", "When do I sow zebrafever beans?") == {"answer": "Noted."}
    assert ask("ben", "/chats/leeks", "Sowing leeks") == {"answer": "Noted."}
    assert (ask("ben", "/chats/beans"), ask("ben", "/chats/beans", "Mine now")) == (404, 404)
    with ThreadPoolExecutor() as pool:
        cut_off = pool.submit(slow, "ada", "/chats/frost", "What is the weather in Oslo?")
        eventually(lambda: (chat := db.get("frost", scope="chats")) and chat.count() == 2)
        assert ask("ada", "/chats/frost", "Hello?") == 409
        doomed.kill()
        assert isinstance(cut_off.exception(), httpx.TransportError)
    eventually(lambda: not ask("ada", "/chats")["chats"][0]["running"])
    assert [message["text"] for message in ask("ada", "/chats/frost")] == [
        "What is the weather in Oslo?",
        "Frost in Oslo.",
    ]

    first = ask("ada", "/chats", limit=1)
    ask("ada", "/chats/frost", "Thanks")
    pages = first["chats"], ask("ada", "/chats", after=first["after"])["chats"]
    assert [[chat["title"][:4] for chat in page] for page in pages] == [["What"], ["When"]]
    assert ask("ada", "/chats", after="odd") == 422
    assert [[hit["id"] for hit in ask(user, "/search", q="how to sow?")] for user in ("ada", "ben")] == [
        ["beans"],
        ["leeks"],
    ]

    assert ask("ada", "/me", method="DELETE") == {"erased": 2}
    assert (ask("ada", "/chats")["chats"], ask("ada", "/search", q="beans"), len(db.list())) == ([], [], 1)
    assert isinstance(target, str) or b"ebrafever" not in bytes_on_disk(target.parent)


@pytest.fixture
def load(db, monkeypatch):
    def load(target):
        monkeypatch.setenv("CHAT_SERVICE_DB", str(target))
        service = runpy.run_path(str(EXAMPLE))
        stack.callback(service["db"].close)
        return service

    with contextlib.ExitStack() as stack:
        yield load


def test_a_failing_chat_starves_no_other_and_is_finished_before_its_next_turn(db, path, load, monkeypatch, caplog):
    service, failures = load(path), []

    def failing(seconds):
        failures.append(seconds)
        if len(failures) <= 3:
            raise ConnectionError

    monkeypatch.setitem(service["weather"].__globals__, "time", type("Time", (), {"sleep": failing}))
    for id in ("older", "newer"):
        with pytest.raises(ConnectionError):
            service["submit"](id, "ada", "The weather in Oslo?")
    service["resume_crashed"]()
    assert {chat.id: "running" in chat.labels for chat in db.list()} == {"older": False, "newer": True}
    assert "'newer' was not resumed" in caplog.text
    service["submit"]("newer", "ada", "And\0then?")
    assert [each["role"] for each in service["read"]("newer", "ada")] == [
        "user",
        "assistant",
        "user",
        "assistant",
    ]
    assert service["submit"]("odd", "ada", "a\0b") == {"answer": "Noted."}


@pytest.mark.postgres_only
def test_a_tool_turn_with_its_claim_takes_few_round_trips(postgres, target, load, monkeypatch):
    monkeypatch.setattr("sessiondb.engine.postgres.engine._LONGEST_UNASKED", 3600)
    with Proxy(postgres, target) as proxy:
        service, counts = load(proxy.url), []
        for _ in range(12):  # a new connection takes more, until its statements are prepared
            before = proxy.sends
            service["submit"]("chat", "ada", "The weather in Oslo?")
            counts.append(proxy.sends - before)
        service["db"].close()
    assert min(counts) <= 34
