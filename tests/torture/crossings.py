"""Random histories of imports, erasures and copies, on both engines. tests/support/crossings has the machine."""

import os
import random
import time
from collections import Counter
from unittest import mock

from tests.support.crossings import machine

SECONDS = 240  # on each engine


def run(seed, folder, long):
    seeds, reached = random.Random(seed), Counter()

    def run_on(engine, new_database):
        deadline = time.monotonic() + SECONDS
        while time.monotonic() < deadline:
            machine.run(seeds.getrandbits(32), folder / engine, new_database, reached, histories=5)

    if not long:  # tests/transfer/test_crossings.py does more
        machine.run(seed, folder, machine.new_files(folder), reached, histories=2)
    else:
        run_on("sqlite", machine.new_files(folder))
        # A server's store keeps its search index in the user's state directory.
        from tests.support.postgres import Server  # which needs the extra

        with Server() as server, mock.patch.dict(os.environ, XDG_STATE_HOME=str(folder / "state")):
            run_on("postgres", server.new_url)
    return {
        operation: "; ".join(f"{outcome} {reached[operation, outcome]:,}" for outcome in outcomes.split())
        for operation, outcomes in machine.OUTCOMES.items()
    }
