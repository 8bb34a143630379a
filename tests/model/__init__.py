"""What sessiondb promises, in dicts. The classes answer the same calls as their namesakes in the library."""

from tests.model.draft import Draft, DraftSession, Prepared
from tests.model.session import Session
from tests.model.store import Claim, Store
from tests.model.world import World

__all__ = ["Claim", "Draft", "DraftSession", "Prepared", "Session", "Store", "World"]
