"""Many processes use every operation on one SQLite file while they are killed, stopped, interrupted and forked."""

from tests.torture.mixed import supervisor
from tests.torture.mixed.supervisor import Plan
from tests.torture.mixed.worker import Setup

LONG = Plan(workers=8, kills=30_000, calls_per_kill=8)
SHORT = Plan(workers=8, kills=25, calls_per_kill=50)


def run(seed, folder, long):
    return supervisor.run(Setup(seed, folder, str(folder / "state.db")), LONG if long else SHORT)
