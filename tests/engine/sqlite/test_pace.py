"""A burst of writes earns a longer turn at the gate, and keeps its place in the order. Neither may cost others much."""

from types import SimpleNamespace

import pytest

from sessiondb.engine.sqlite import pace
from tests.support import by_hand, bytes_on_disk, ids


@pytest.fixture
def write(monkeypatch):
    """Makes writes of a millisecond after a pause each, on a clock of its own, and returns the head start earned."""
    time = SimpleNamespace(now=100.0, monotonic=lambda: time.now)
    monkeypatch.setattr(pace, "time", time)
    writer = pace.Pace(overlaps=False)

    def write(times, pause, queueing=0.0):
        for _ in range(times):
            time.now += pause
            if writer.arrive() is None:
                time.now += queueing
                writer.enter(in_turn=True)
            time.now += 0.001
            writer.depart()
        return writer.head_start()

    return write


def test_a_writer_that_pauses_keeps_nobody_waiting(write):
    assert write(100, pause=0.002) == 0


def test_a_head_start_is_no_longer_than_the_burst_so_far_and_is_lost_by_a_pause(write):
    assert write(4, pause=0, queueing=1) == pytest.approx(0.003)
    assert 0.003 < (longest := write(1000, pause=0)) == write(1000, pause=0)
    assert write(1, pause=longest * 1.1) == 0


@pytest.mark.every_engine
def test_the_last_session_written_is_first_however_close_the_writes(connect, clock):
    db = connect(clock=clock)
    sessions = {id: db.create(id) for id in "ab"}
    for id in "aabbbaba":
        sessions[id].append(1)
        assert ids(db.list())[0] == id


def test_a_burst_keeps_its_order_for_ten_milliseconds(connect, path, clock):
    session = connect(clock=clock).create("a")
    lags = []
    for _ in range(4):
        clock.now += 1 / 256
        session.append(1)
        lags += by_hand(path, "SELECT (updated_at - write_order) / 1000 FROM sessions")[0]
    assert lags == [3, 7, 0, 3]


def test_a_scrub_notices_a_write_that_kept_its_order(connect, path, clock):
    db = connect(clock=clock)
    pages = db.create("a").pages
    pages["p"] = "overwritten"
    assert db.prune().scrubbed
    before = by_hand(path, "SELECT scrubbed_state FROM housekeeping")
    pages["p"] = 1
    assert db.prune().scrubbed
    assert by_hand(path, "SELECT scrubbed_state FROM housekeeping") != before
    assert b"overwritten" not in bytes_on_disk(path.parent)
