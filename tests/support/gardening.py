"""Random writes of every kind, and a plain scan that says what a search of the result should find."""

import contextlib
import random
from datetime import timedelta

from sessiondb import ExistsError, Policy

SCOPES, BRANCHES = ("", "north", "south"), ("main", "main", "side")
PLAIN = [start + end for start in ("tom", "rad", "bar", "quin", "len", "sor") for end in ("a", "ato", "ish", "ley")]
# Words that are found by something other than themselves, and by what.
FOUND_BY = {
    "Café": ["cafe", "CAFÉ"],
    "TOMATO": ["tomato"],
    "parseSeedLot": ["parseSeedLot", "parseseedlot", "parse", "seed", "lot"],
    "germination_rate": ["germination_rate", "germination", "rate"],
    "发芽率丢失": ["发芽率丢失", "芽率", "失", "发芽率"],
}


class Gardener:
    """Each call of `work` makes one random change, and returns its name."""

    def __init__(self, db, seed):
        self.db, self.random = db, random.Random(seed)
        self.changes = [self.append] * 6 + [self.fork, self.rewind, self.page, self.label] * 2
        self.changes += [self.create, self.data, self.trim, self.delete_branch, self.move, self.move_scope]
        self.changes += [self.redact, self.delete, self.recreate, self.prune, self.expire, self.untouched]

    def work(self):
        if len(sessions := self.db.list()) < 3:
            change, session = self.create, None
        else:
            change, session = self.random.choice(self.changes), self.random.choice(sessions)
        with contextlib.suppress(ExistsError):
            change(session)
        return change.__name__

    def text(self):
        return " ".join(self.random.choices([*PLAIN, *FOUND_BY], k=self.random.randint(1, 5)))

    def value(self):
        one, other, key = self.text(), self.text(), self.random.choice(PLAIN)
        return self.random.choice(
            [one, {"role": "user", "content": one}, {key: [one, {"more": other}, 7]}, one.encode(), [one, other]]
        )

    def name(self):
        return f"s{self.random.randrange(12)}"

    def any_entry(self, session):
        return self.random.choice([None, *(entry.id for entry in session.entries(None))])

    def create(self, _):
        session = self.db.create(self.name(), scope=self.random.choice(SCOPES), data={"note": self.text()})
        self.append(session)

    def append(self, session):
        values = [self.value() for _ in range(self.random.randint(1, 4))]
        session.extend(values, branch=self.random.choice(BRANCHES))

    def page(self, session):
        if name := self.random.choice(["plan", "plan", "notes", None]):
            session.pages[name] = self.value()
        else:
            session.pages.pop("plan", None)

    def data(self, session):
        session.replace(self.random.choice([{}, {"note": self.text()}, {"a": self.text(), "b": [self.text()]}]))

    def label(self, session):
        session.label({self.random.choice(["title", "tag"]): self.random.choice([None, self.text(), self.text()])})

    def untouched(self, session):
        with self.db.transaction(id=session.id, scope=session.scope, touch=False):
            self.random.choice([self.append, self.page, self.data, self.rewind])(session)

    def rewind(self, session):
        session.set_branch(self.random.choice(BRANCHES), self.any_entry(session))

    def delete_branch(self, session):
        session.delete_branch(self.random.choice(BRANCHES))

    def trim(self, session):
        session.trim()

    def fork(self, session):
        session.fork(self.name(), at=self.random.choice([None, self.any_entry(session)])).close()

    def move(self, session):
        self.db.move(session.id, scope=session.scope, to_id=self.name(), to_scope=self.random.choice(SCOPES))

    def move_scope(self, _):
        self.db.move_scope(*self.random.sample(SCOPES, 2))

    def redact(self, session):
        self.db.redact(Policy(redact={"x": rf"\b{self.random.choice(PLAIN)}\b"}), scope=session.scope)

    def delete(self, session):
        session.delete()

    def recreate(self, session):
        session.delete()
        self.append(self.db.create(session.id, scope=session.scope))

    def prune(self, _):
        self.db.prune()

    def expire(self, session):
        self.db.prune(scope=session.scope, older_than=timedelta(0), keep_latest=2)


def any_query(chance):
    """A list of terms. Each is a word, a prefix with its star, or a tuple that is a phrase."""
    word, other = chance.choices(PLAIN, k=2)
    special = chance.choice([form for forms in FOUND_BY.values() for form in forms])
    terms = [word], [special], [word, other], [word, special], [f"{word[:4]}*"], [(word, other)]
    return chance.choice([*terms, [special, f"{word[:4]}*"], [(word, other), special]])


def as_typed(terms):
    return " ".join(f'"{" ".join(term)}"' if isinstance(term, tuple) else term for term in terms)


def strings(value):
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key != "role"]
    if isinstance(value, list):
        return [string for item in value for string in strings(item)]
    return [value] if isinstance(value, str) else []


def has(string, term):
    forms = [FOUND_BY.get(word, [word]) for word in string.split()]
    if isinstance(term, tuple):
        return any(term[0] in forms[at] and term[1] in forms[at + 1] for at in range(len(forms) - 1))
    if term.endswith("*"):
        return any(form.startswith(term[:-1]) for each in forms for form in each)
    return any(term in each for each in forms)


def values_of(session):
    """Each value that a search covers, with the `entry` and `page` that its hit would have."""
    entries = {entry.id: entry.data for branch in session.branches() for entry in session.entries(branch)}
    return [
        *(((id, None), value) for id, value in entries.items()),
        *(((None, name), value) for name, value in session.pages.items()),
        *(((None, None), value) for value in (session.data, *session.labels.values())),
    ]


def matching(values, terms, *, exact):
    """The places of the session's hits, and whether they are complete."""
    had = [
        (place, {term for term in terms if any(has(each, term) for each in strings(value))}) for place, value in values
    ]
    if exact:
        return [place for place, its in had if its == set(terms)], True
    required, anywhere = {term for term in terms if term[-1] == "*" or isinstance(term, tuple)}, set()
    anywhere.update(*(its for _, its in had))
    places = [place for place, its in had if its & (required or anywhere)]
    return places if required <= anywhere else [], anywhere == set(terms)
