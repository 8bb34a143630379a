"""The same API for asyncio. Each call runs the one implementation on a worker thread, so the loop never blocks.

The names here are public; the modules below are private. Records, errors and policies are those of `sessiondb`.
"""

from sessiondb.aio.draft import Draft, Prepared
from sessiondb.aio.pages import Pages
from sessiondb.aio.session import Session
from sessiondb.aio.store import Claim, Store, connect

__all__ = ["Claim", "Draft", "Pages", "Prepared", "Session", "Store", "connect"]
