import os

import pytest
from hypothesis import HealthCheck, settings

import sessiondb
from tests.support import Clock, Crew

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_real_store(tmp_path_factory, monkeypatch):
    """Whatever a test forgets to name, it never reaches the store of the person running it."""
    monkeypatch.setenv("SESSIONDB", str(tmp_path_factory.getbasetemp() / "unnamed" / "state.db"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store" / "state.db"


@pytest.fixture
def connect(path):
    """Opens stores on `path`, and closes them afterwards. They prune only when told to."""
    stores = []

    def connect(target=path, **options):
        stores.append(sessiondb.connect(target, **{"auto_prune": False, **options}))
        return stores[-1]

    yield connect
    for store in stores:
        store.close()


@pytest.fixture
def db(connect):
    return connect()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def crew(path):
    """Starts real processes, and kills those that are left."""
    crew = Crew(path)
    yield crew
    crew.dismiss()


@pytest.fixture
def dead(crew):
    """The ProcessId of a process that has ended."""
    sleeper = crew.sleeper()
    sleeper.kill()
    return sleeper.id


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"in CI no test may skip: {report.longrepr}"
    return report
