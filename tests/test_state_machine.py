"""Random histories, run on the library and on the model in tests/support/model, must be indistinguishable.

To cover a new call, teach it to the model, add a rule in tests/support/machine that passes it to `both`, and list its
outcomes in that file's OUTCOMES.
"""

import itertools
import shutil
import time
from collections import Counter

import pytest
from hypothesis import Phase, seed, settings
from hypothesis.stateful import (
    run_state_machine_as_test,
)

import sessiondb
from sessiondb.engine import schema
from tests.support import WINDOWS, by_hand
from tests.support.machine.base import CLAIMANTS, is_postgres
from tests.support.machine.choices import HOUR
from tests.support.machine.drafts import DraftMachine
from tests.support.machine.log import LogMachine
from tests.support.machine.organising import OrganisingMachine
from tests.support.machine.sessions import SessionMachine


@pytest.fixture
def new_database(target, tmp_path):
    """Returns the target of an empty store on each call. Copying one is far quicker than migrating one."""
    sessiondb.connect(target).close()
    if is_postgres(target):
        return lambda: emptied(target)
    numbers = itertools.count()
    return lambda: str(shutil.copy(target, tmp_path / f"{next(numbers)}.db"))


def emptied(url):
    tables = [table.name for table in reversed(schema.metadata.sorted_tables) if table.name != "housekeeping"]
    by_hand(url, ";".join(f"DELETE FROM {table}" for table in tables))
    return url


@pytest.mark.every_engine
@pytest.mark.parametrize("machine", [SessionMachine, LogMachine, DraftMachine, OrganisingMachine])
def test_any_history_of_calls_goes_as_in_the_model(machine, target, new_database, crew, monkeypatch):
    # Left alone, Hypothesis would go on shortening a failed history until the test timed out and hid it.
    monkeypatch.setattr("hypothesis.internal.conjecture.engine.MAX_SHRINKING_SECONDS", 45, raising=False)
    # So that logs of a few entries are read and swept in several steps, as long ones are.
    monkeypatch.setattr("sessiondb.core.history.reading.ENTRIES_PER_STEP", 5)
    monkeypatch.setattr("sessiondb.core.history.garbage._ENTRIES_PER_STEP", 2)
    monkeypatch.setattr("sessiondb.core.redacting._VALUES_PER_BATCH", 2)
    # Renewals come due in real time, which the model does not have: on a slow machine one would move a default lease.
    monkeypatch.setattr("sessiondb.core.claims._next_renewal", lambda lease: time.monotonic() + HOUR)
    phases = [Phase.generate, Phase.shrink]
    # A statement costs ten times as much on PostgreSQL, and a process far more on Windows.
    histories, floor = (4, 1) if is_postgres(target) or WINDOWS else (10, 5)
    short_run = settings(
        max_examples=histories, stateful_step_count=machine.STEPS, phases=phases, report_multiple_bugs=False
    )
    claimants, reached = crew.start(CLAIMANTS), Counter()
    wanted = [(call, outcome) for call, outcomes in machine.OUTCOMES.items() for outcome in outcomes.split()]

    def too_rare():
        return [outcome for outcome in wanted if reached[outcome] < floor]

    # Hypothesis dwells on variations of a few histories, so many short runs see more than one long one.
    for number in range(40):
        seeded = seed(number)(lambda: machine(new_database(), claimants, reached))
        run_state_machine_as_test(seeded, settings=short_run)
        if number >= 2 and not too_rare():
            break
    assert too_rare() == []
