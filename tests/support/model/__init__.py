"""What sessiondb promises, in dicts. The classes answer the same calls as their namesakes in the library."""

from tests.support.model.draft import Draft, DraftSession, Prepared
from tests.support.model.redacting import POLICY, SECRET
from tests.support.model.session import Session
from tests.support.model.store import Claim, Store
from tests.support.model.world import World

__all__ = ["POLICY", "SECRET", "Claim", "Draft", "DraftSession", "Prepared", "Session", "Store", "World"]
