"""When a commit moves the WAL into the database, and when it waits for readers so that the WAL can start over.

SQLite starts it over only at a moment when nobody reads from it. Beside readers that overlap there is never one.
"""

import time

from sessiondb.engine.sqlite.pool import FileConnection
from sessiondb.engine.sqlite.wal import CHECKPOINT_BYTES

# In seconds. Most reads end within the first. Each wait that was in vain is followed by the next.
_WAITS = (0.1, 0.2, 0.4, 0.8)
# A reader that is further behind than this holds a snapshot, which is not worth waiting for.
_FURTHEST_BEHIND = 4 * CHECKPOINT_BYTES


def run_if_due(writer: FileConnection, size: int, size_before: int, timeout: float) -> None:
    """After a commit that left a long WAL, inside the gate. A try costs by its size, so a longer one gets fewer."""
    step = max(CHECKPOINT_BYTES, 1 << size.bit_length() - 4)
    if (size - 1) // step == (size_before - 1) // step:
        return
    [(_, frames, moved)] = writer.query("PRAGMA wal_checkpoint(PASSIVE)")
    did_not_start_over = size_before > CHECKPOINT_BYTES
    if did_not_start_over and size * (frames - moved) < _FURTHEST_BEHIND * frames:
        waits_in_vain = min(max(size // CHECKPOINT_BYTES - 2, 0), len(_WAITS) - 1)
        deadline = time.monotonic() + min(_WAITS[waits_in_vain], timeout)
        while writer.query("PRAGMA wal_checkpoint(RESTART)")[0][0] and time.monotonic() < deadline:
            time.sleep(0.001)
