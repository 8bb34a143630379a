import inspect
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import sessiondb
from tests.support import ROOT, WINDOWS, Clock, Crew
from tests.support.transcripts import TOOL_VARIABLES

# The install tests need the package index, and a good part of the three minutes that `make test` may take.
NEED_EXTRAS = [
    ROOT / "tests" / part
    for part in ("project/test_install.py", "project/test_picture.py", "integrations", "engine/postgres")
]

# These try the store's logic at length, which is the same on every Python and system.
SLOW = ("torture/", "state_machine", "crossing", "against_a_scan", "round_trips")
# What a system can make a difference to: locks, processes, paths, encodings and the terminal.
OF_THE_SYSTEM = (
    *(
        "system/",
        "process/",
        "engine/sqlite/",
        "engine/test_transactions",
        "aio/test_aio",
        "test_claims",
        "test_marker",
    ),
    *("core/test_directories", "core/test_moving", "search/test_index", "project/test_examples_parallel"),
    *("transfer/test_encodings", "tools/test_claude_code", "transfer/test_updating", "transfer/test_recovery"),
    *("tools/test_gemini_cli", "tools/test_qwen_code", "tools/test_copilot_cli", "tools/test_opencode"),
    *("cli/test_errors", "cli/test_formats", "cli/test_installed", "cli/test_run", "cli/test_upkeep"),
)

IS_THIS_SYSTEM = {"posix_only": not WINDOWS, "linux_only": sys.platform == "linux", "windows_only": WINDOWS}

pytest.register_assert_rewrite("tests.support.contract")

# The tests start a thousand processes, and each would otherwise compile the package anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A shell's background jobs ignore Ctrl-C, and the processes of the tests would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_real_store(tmp_path_factory, monkeypatch):
    """Whatever a test forgets to name, it never reaches the store or the transcripts of the person running it."""
    monkeypatch.setenv("SESSIONDB", str(tmp_path_factory.getbasetemp() / "unnamed" / "state.db"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))
    for variable in TOOL_VARIABLES:
        monkeypatch.setenv(variable, str(tmp_path_factory.getbasetemp() / "tools" / variable))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store" / "state.db"


def pytest_addoption(parser):
    parser.addoption(
        "--part",
        choices=["core", "extras", "quick", "system"],
        help="core needs no extra, and extras is the rest; quick and system are parts of core",
    )


def pytest_ignore_collect(collection_path, config):
    return (
        config.getoption("part") not in (None, "extras") and any(map(collection_path.is_relative_to, NEED_EXTRAS))
    ) or None


def names_an_extra(parameter):
    if isinstance(parameter, Path) and parameter.suffix == ".md":
        return "from sessiondb.integrations" in parameter.read_text(encoding="utf-8")
    return isinstance(parameter, str) and parameter in ("postgres", "load_postgres", "orders_adapter")


def pytest_collection_modifyitems(config, items):
    def needs_extras(item):
        given = getattr(item, "callspec", None) and item.callspec.params.values()
        return any(map(item.path.is_relative_to, NEED_EXTRAS)) or any(map(names_an_extra, given or ()))

    if part := config.getoption("part"):
        items[:] = [item for item in items if needs_extras(item) == (part == "extras") and is_in(part, item.path)]
    config.hook.pytest_deselected(items=[item for item in items if is_for_another_system(item)])
    items[:] = [item for item in items if not is_for_another_system(item)]


def is_in(part, file):
    name = file.relative_to(ROOT / "tests").as_posix()
    if part == "quick":
        return not any(word in name for word in SLOW)
    return part != "system" or any(word in name for word in OF_THE_SYSTEM)


def is_for_another_system(item):
    """Such a test is left out and not skipped, since in CI a skip is a failure."""
    marks = [mark for mark in item.iter_markers() if mark.name in IS_THIS_SYSTEM]
    assert all(mark.args for mark in marks), f"{item.nodeid} must say why it is not for every system"
    return not all(IS_THIS_SYSTEM[mark.name] for mark in marks)


def pytest_generate_tests(metafunc):
    """Tests marked `every_engine` run on both, unless they look at the file: by asking for `path`, or by saying so."""
    marked = metafunc.definition.get_closest_marker
    if "target" not in metafunc.fixturenames:
        return
    looks_at_file = marked("sqlite_only") or "path" in inspect.signature(metafunc.function).parameters
    if marked("postgres_only"):
        metafunc.parametrize("target", ["postgres"], indirect=True)
    elif marked("every_engine") and not looks_at_file:
        metafunc.parametrize("target", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import Server

    with Server() as server:
        yield server


@pytest.fixture
def target(request, path):
    """Where the test's store is: a file, or a new schema on the tests' own server."""
    return request.getfixturevalue("postgres").new_url() if getattr(request, "param", None) == "postgres" else path


@pytest.fixture
def connect(target):
    """Opens stores on `target`, and closes them afterwards. They prune only when told to."""
    stores = []

    def connect(target=target, **options):
        stores.append(sessiondb.connect(target, **{"auto_prune": False, **options}))
        return stores[-1]

    yield connect
    for store in stores:
        store.close()


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "empty.db"
    sessiondb.connect(path).close()
    return path


@pytest.fixture
def db(connect, target, empty_store):
    if isinstance(target, Path) and not target.exists():  # copying a store is far quicker than migrating one
        target.parent.mkdir(0o700, exist_ok=True)
        shutil.copy(empty_store, target)
    return connect()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def crew(target):
    """Starts real processes, and kills those that are left."""
    crew = Crew(target)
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
