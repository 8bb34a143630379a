"""The mixed load on PostgreSQL, whose server is also restarted under it."""

import os
import signal
from unittest import mock

from tests.support.postgres import Server
from tests.torture.mixed import supervisor
from tests.torture.mixed.supervisor import Plan
from tests.torture.mixed.worker import DURABILITIES, Setup

LONG = Plan(workers=32, kills=100, calls_per_kill=40, restarts=4)  # and there are two runs
SHORT = Plan(workers=4, kills=10, calls_per_kill=50, restarts=1)


def run(seed, folder, long):
    # A server's store keeps its directories in the user's state directory.
    with Server() as server, mock.patch.dict(os.environ, XDG_STATE_HOME=str(folder / "state")):

        def shut_down():
            server.process.send_signal(signal.SIGINT)
            server.process.wait()
            server.start()

        def crash():
            server.stop()
            server.start()

        # A crash may lose writes made with "normal", and others may have read those, so it meets none.
        lasting = tuple(durability for durability in DURABILITIES if durability != "normal")
        runs = [("crashes", crash, lasting), ("shutdowns", shut_down, DURABILITIES)]
        figures = {}
        for name, restart, durabilities in runs if long else runs[:1]:
            setup = Setup(seed, folder / name, server.new_url(), durabilities)
            for what, figure in supervisor.run(setup, LONG if long else SHORT, restart).items():
                figures[f"with {name}, {what}"] = figure
        return figures
