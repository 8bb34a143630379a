"""A framework's private parts are used only in the versions that are tested, and the extras allow no others."""

import runpy
import tomllib

import pytest

from sessiondb.adapting import versions
from tests.support import ROOT


def test_the_extras_and_the_weekly_run_follow_the_tested_versions():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    [upgrade] = [line for line in (ROOT / "Makefile").read_text(encoding="utf-8").splitlines() if "--upgrade" in line]
    for package, version in runpy.run_path(versions.__file__)["TESTED"].items():  # as it is shipped
        major, minor = version.split(".")
        assert [f"{package}>={version},<{major}.{int(minor) + 1}"] in extras.values()
        assert package in upgrade.split()


@pytest.mark.parametrize(("version", "tested"), [("1.2.0", True), ("1.2", True), ("1.20.0", False), ("1.3.0", False)])
def test_only_the_tested_minor_version_counts_and_another_is_logged(monkeypatch, caplog, version, tested):
    monkeypatch.setitem(versions.TESTED, "spade", "1.2")
    assert (versions.is_tested("spade", version), "public interface" not in caplog.text) == (tested, tested)


def test_another_openai_sdk_runs_compacts_and_loses_nothing_without_the_hooks(db, crew):
    code = """
        import asyncio, pytest, sessiondb
        import agents, agents.extensions.memory.encrypt_session, agents.memory.sqlite_session
        agents.__version__ = "99.0.0"
        del agents.memory.session._CompactionSnapshot
        from tests.integrations import test_openai_agents as t

        async def main():
            inner = t.SessionDBSession("chat", connect())
            inner._take_history_window = None
            assert not [name for name in vars(t.SessionDBSession) if "compaction" in name or "valid" in name]
            for wrap in t.WRAPPERS.values():
                session = wrap(inner, t.Compactor())
                await session.clear_session()
                await session.add_items(t.HISTORY)
                await t.run(session, t.limited(20))  # which cannot replace just a part, and so keeps all
                assert len(await session.get_items()) == 102
                await t.run(session)
                assert await session.get_items() == [t.SUMMARY]

                await session.add_items(t.HISTORY)
                inner.session_settings = t.SessionSettings(limit=20)
                with pytest.raises(sessiondb.ConflictError):
                    await t.by_force(wrap(inner, t.Compactor()))
                inner.session_settings = None
                assert await session.get_items() == [t.SUMMARY, *t.HISTORY]

            await inner.clear_session()
            await t.encrypted(inner).add_items(t.turn(0))
            await inner.add_items([t.USER])
            assert await inner.pop_item() == t.USER
            with pytest.raises(sessiondb.VersionError):
                await t.EncryptedSession("chat", inner, encryption_key="another").pop_item()
            assert await t.encrypted(inner).get_items() == t.turn(0)

        asyncio.run(main())
        say("done")
    """
    assert crew.start(code, cwd=ROOT).hear() == "done"


def test_another_adk_runs_and_refuses_stale_copies_without_the_marker(db, crew):
    code = """
        import asyncio, google.adk, pytest
        from google.adk.errors import StaleSessionError
        google.adk.__version__ = "99.0.0"
        from sessiondb.integrations.adk import SessionDBSessionService
        from tests.support.adk import KEY, event, runner, turn

        async def main():
            service = SessionDBSessionService(connect())
            first = await service.create_session(**KEY)
            for text in ("sow beans", "and now?"):
                await turn(runner(service), text)
            second = await service.get_session(**KEY)
            await service.append_event(second, event())
            assert (len(second.events), second.state["crop"], second._storage_update_marker) == (7, "beans", None)
            with pytest.raises(StaleSessionError):
                await service.append_event(first, event())
            await service.delete_session(**KEY)
            await service.create_session(**KEY)
            with pytest.raises(StaleSessionError):
                await service.append_event(second, event())

        asyncio.run(main())
        say("done")
    """
    assert crew.start(code, cwd=ROOT).hear() == "done"
