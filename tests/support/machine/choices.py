"""What the rules draw their arguments from, and when they apply."""

from hypothesis import strategies as st
from hypothesis.stateful import (
    precondition,
)

HOUR = 3600


def one_of(choices):
    """Draws from a list that depends on the history so far."""
    return st.runner().flatmap(lambda machine: st.sampled_from(choices(machine)))


# Few names and values, so that calls collide. One scope is a prefix of the other, and "1" is what claim() picks.
NAMES = [("p", "1"), ("p", "a"), ("p/q", "1")]
PAGE_NAMES = ["a", "B"]
names = st.sampled_from(NAMES)
scopes = st.sampled_from([None, "p", "p/q"])
objects = st.sampled_from([{}, {"k": 1}, {"k": True}, {"k": [None, "\0é"], "n": 2**70}])
page_names = st.sampled_from(PAGE_NAMES)
page_values = st.sampled_from([1, True, None, {"k": "v"}, b"\0\xff"])
protocols = st.sampled_from([0, 1])
wanted_protocols = st.sampled_from([None, 0, 1])
leases = st.sampled_from([HOUR, None])
conditions = st.sampled_from(["any", "current", "absent", "older"])
stores = one_of(lambda machine: machine.usable(machine.stores))
handles = one_of(lambda machine: machine.usable(machine.handles))
claims = one_of(lambda machine: machine.usable(machine.claims))
owners = one_of(lambda machine: [None, machine.owner.id, None, machine.owner.id, *machine.other_owners])

with_a_handle = precondition(lambda machine: machine.usable(machine.handles))
with_a_claim = precondition(lambda machine: machine.usable(machine.claims))
in_a_transaction = precondition(lambda machine: machine.transactions)
outside_transactions = precondition(lambda machine: not machine.transactions)
