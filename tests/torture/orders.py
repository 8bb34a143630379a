"""Every order of the claim protocol's steps, up to a depth, on a real store. stage.py has the actors and the steps.

The search is breadth first, so the first order to fail is a shortest one. It makes no choices, and needs no seed.
"""

import time
from datetime import timedelta

from sessiondb import ClaimedError, ClaimLostError, Liveness
from tests.torture.stage import CASTS, NAME, TAKES, Actor, Stage

# The depth for each cast. A step more takes four times as long.
SHORT = {"processes": 4, "hosts": 3}
LONG = {"processes": 6, "threads": 5, "hosts": 5}

WRITES = ("create", "write", "delete", "delete_by_name", "move_away", "move_back")

ONE_HOLDER = "there is at most one holder"
DISPLACED = "a displaced holder writes nothing"
LIVE = "nothing live is removed"
FREE = "a dead holder's name can be taken"


def run(seed, folder, long):
    return explore_each(folder, Actor, LONG if long else SHORT)


def explore_each(folder, actor_class, depths):
    figures = {}
    for name, depth in depths.items():
        with Stage(folder / f"{name}.db", CASTS[name], actor_class) as stage:
            for length, counts in enumerate(explore(stage, name, depth), 1):
                figures[f"{name}, depth {length}"] = counts
    return figures


def explore(stage, cast, depth):
    """Tries each step in each state, which it reaches by the first order that led there. Yields each depth's counts."""
    start, tried = time.monotonic(), 0
    stage.replay(())
    orders = {stage.state(): ()}
    for length in range(depth):
        for state, order in [(state, order) for state, order in orders.items() if len(order) == length]:
            stage.replay(order)
            for step in stage.steps():
                if stage.state() != state:  # most steps are refused, and the next can follow at once
                    stage.replay(order)
                try:
                    take_and_judge(stage, *step)
                except Exception as error:
                    lines = [f"{n}. {stage.in_words(*each)}" for n, each in enumerate([*order, step], 1)]
                    raise AssertionError("\n  ".join([f"among {cast}, this order fails: {error}", *lines])) from error
                orders.setdefault(stage.state(), (*order, step))
                tried += 1
        yield f"{len(orders):,} states, {tried:,} steps, {time.monotonic() - start:.0f} s"


def take_and_judge(stage, who, step):
    if step in ("lapse", "reboot", "die"):  # which do not touch the store
        stage.take(who, step)
        return
    actor, before = stage.actors[who], stage.view
    under, refusal = actor.acts_under(step), stage.take(who, step)
    stage.look()
    after, claim = stage.view, before.claim
    is_holder = claim is not None and claim.claimed_at == under
    is_barred = not is_holder and claim is not None and binds(stage, claim, actor.process, step)

    if step in TAKES:
        assert refusal is (ClaimedError if is_barred else None), ONE_HOLDER if is_barred else FREE
        if not refusal:
            lease = TAKES[step]
            expected = actor.process.id, stage.now, lease and stage.now + timedelta(seconds=lease)
            assert (after.claim.holder, after.claim.claimed_at, after.claim.expires_at) == expected, ONE_HOLDER
    elif is_holder:
        assert refusal not in (ClaimedError, ClaimLostError), "a claim is valid until it is taken"
        assert (after.claim is None) == (step == "release"), "a claim lasts until it is released"
    elif under:
        assert after.sessions == before.sessions, DISPLACED
        assert step == "release" or refusal is ClaimLostError, DISPLACED
    elif not is_barred:
        assert refusal is not ClaimedError, FREE

    if is_barred:  # the claim and its session must be as they were
        assert after.claim and after.claim.claimed_at == claim.claimed_at, DISPLACED if under else LIVE
        if claim.holder != actor.process.id:
            assert after.claim.expires_at == claim.expires_at, DISPLACED
        elif step == "renew":
            assert not stage.has_lapsed(after.claim), "a renewal extends the lease"
        assert NAME in after.sessions or NAME not in before.sessions, LIVE
        assert after.sessions.get(NAME) == before.sessions.get(NAME), ONE_HOLDER

    remaining = {stored.uid: stored for stored in after.sessions.values()}
    for name, stored in before.sessions.items():
        if stored.uid in remaining:
            is_written = step == "write" and name == NAME and not refusal
            entries = remaining[stored.uid].entries
            assert (entries[:-1] if is_written else entries) == stored.entries, LIVE
        else:
            assert may_remove(stage, actor.process, step, name, stored), LIVE


def binds(stage, claim, process, step):
    """Whether `step` must respect another's claim, by docs/reference/guarantees.md."""
    verdict = stage.verdict(process, claim.holder)
    yields_once_lapsed = step in TAKES or (verdict is Liveness.UNKNOWN and step in WRITES)
    return verdict is not Liveness.DEAD and not (yields_once_lapsed and stage.has_lapsed(claim))


def may_remove(stage, process, step, name, stored):
    if step in ("delete", "delete_by_name"):
        return name == NAME
    return stage.verdict(process, stored.owner) is Liveness.DEAD if stored.owner else step == "prune_idle"
