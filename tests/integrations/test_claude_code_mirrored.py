"""The SDK's own Claude Code, against a stand-in model: with no environment, a home of its own, and loopback alone."""

import asyncio
import json
import os
import subprocess
import threading
import uuid
from http.server import ThreadingHTTPServer
from pathlib import Path

import claude_agent_sdk as sdk
import pytest

from sessiondb.integrations.claude import SessionDBStore
from tests.support import ROOT, Clock, need, unshare
from tests.support.claude import StandIn, environment_for

pytestmark = pytest.mark.linux_only("network namespaces")


class Model(StandIn):
    """Answers with the crops that it was told of."""

    def reply(self, asked):
        self.server.meanwhile()
        return " ".join(crop for crop in ("aubergine", "butternut", "celeriac", "daikon") if crop in asked)


async def garden(db, clock, server):
    store, id = SessionDBStore(db), str(uuid.uuid4())

    async def turn(prompt, **options):
        """The answer, and whether every batch was stored. Each turn has a new disk, as on another host."""
        env = {**environment_for(server), "CLAUDE_CONFIG_DIR": str(Path.home() / prompt)}
        given = sdk.ClaudeAgentOptions(session_store=store, env=env, tools=[], **options)
        messages = [message async for message in sdk.query(prompt=prompt, options=given)]
        [result] = [message.result for message in messages if isinstance(message, sdk.ResultMessage)]
        return result, not any(isinstance(message, sdk.MirrorErrorMessage) for message in messages)

    server.meanwhile = lambda: None
    async with store.claim(id):
        first = await turn("aubergine", session_id=id)
    [file] = Path.home().rglob(f"{id}.jsonl")
    on_disk = [line for text in file.read_text(encoding="utf-8").splitlines() if "uuid" in (line := json.loads(text))]
    mirrored = await store.load({"project_key": sdk.project_key_for_directory(), "session_id": id})
    assert [line for line in mirrored if "uuid" in line] == on_disk
    async with store.claim(id):
        assert (first, await turn("butternut", resume=id)) == (("aubergine", True), ("aubergine butternut", True))
    assert len(await sdk.get_session_messages_from_store(store, id)) == 4
    said = [(message.role, message.text) for message in db.list()[0].messages()]
    assert said == list(
        zip(["user", "assistant"] * 2, ["aubergine"] * 2 + ["butternut", "aubergine butternut"], strict=True)
    )

    server.meanwhile = lambda: db.delete(id, scope=sdk.project_key_for_directory())
    assert (await turn("celeriac", resume=id), db.list()) == (("aubergine butternut celeriac", False), [])
    server.meanwhile = lambda: None
    assert await turn("daikon", session_id=id) == ("daikon", True)
    assert len(await sdk.get_session_messages_from_store(store, id)) == 2

    # A run loses its lease while it waits for the model, and the same object claims the session again.
    loop, next_claim = asyncio.get_running_loop(), store.claim(id)

    def displace():
        server.meanwhile = lambda: None
        clock.now += 601
        asyncio.run_coroutine_threadsafe(next_claim.__aenter__(), loop).result()

    before, server.meanwhile = await sdk.get_session_messages_from_store(store, id), displace
    async with store.claim(id, lease=600):
        assert await turn("endive", resume=id) == ("daikon", False)
    assert await sdk.get_session_messages_from_store(store, id) == before
    assert await turn("fennel", resume=id) == ("daikon", True)
    await next_claim.__aexit__()


def main(connect, ip):
    subprocess.run([ip, "link", "set", "lo", "up"], check=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        asyncio.run(garden(connect(clock=(clock := Clock())), clock, server))


def test_a_run_is_mirrored_and_resumed_but_not_once_deleted_or_displaced(db, crew, tmp_path):
    (home := tmp_path / "home").mkdir()
    code = f"from {__name__} import main; main(connect, *args); say('done')"
    env = {"HOME": os.fspath(home), "TMPDIR": os.fspath(home), "PYTHONPATH": os.fspath(ROOT)}
    assert (
        crew.start(code, need("ip"), under=unshare("--net", "--pid", "--mount-proc"), cwd=home, env=env).hear()
        == "done"
    )
