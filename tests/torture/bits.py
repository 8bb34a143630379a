"""No flipped bit of the database gives a wrong value that nothing reports, or makes a prune remove what is live."""

import re

from tests.torture import damage
from tests.torture.damage import ERROR, FAILED, PAGE, Harm, attempt


def run(seed, folder, long):
    def flips(original, choose):
        """Half are spread evenly over the used bytes, and half over the pages, which favours the small tables."""
        content = original.files[False][""]
        used = [at for part in re.finditer(b"[^\0](?:\0{0,8}[^\0])*", content) for at in range(*part.span())]
        by_page = {}
        for at in used:
            by_page.setdefault(at // PAGE, []).append(at)
        pages, flipped = list(by_page.values()), {}
        while len(flipped) < (5000 if long else 20):
            flipped[choose.choice(choose.choice(pages) if len(flipped) % 2 else used), choose.randrange(8)] = None
        return [Harm("a bit flipped", False, "", ("flip", *place)) for place in flipped]

    return damage.run_trials(seed, folder, flips, trial)


def trial(original, path, harm, tally):
    truth, outcome = original.commits[-1 if harm.logged else 0], ERROR
    tally["recover", damage.recovery(original, path, harm, truth)] += harm.kind != "no damage"
    if (db := attempt(original.connect, path)) is not FAILED:
        with db:
            seen = damage.read_all(db)
            outcome = damage.judge(seen, attempt(db.check), truth, [])
            damage.require_kept(original, harm, db, path, truth, seen)
    tally[harm.kind, outcome] += 1
