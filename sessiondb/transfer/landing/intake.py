"""`Intake`: takes a session as its reader describes it, and stores what is new of it.

One rule decides for branches, pages and labels alike: the source replaces only what it has put there itself.
"""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from sessiondb import values
from sessiondb.core import standing
from sessiondb.core.ledger import Ledger, mark
from sessiondb.core.lifecycle import has_dead_owner
from sessiondb.core.shared import Core
from sessiondb.engine import Transaction
from sessiondb.errors import ClaimedError, ConflictError, InvalidInputError
from sessiondb.policy.rules import WITHHOLD
from sessiondb.records import Name, from_datetime
from sessiondb.rows import pages
from sessiondb.rows import sources as source_rows
from sessiondb.rows.sessions import SessionRow
from sessiondb.rows.sources import RuleRow
from sessiondb.system.lazy import cached_property
from sessiondb.transfer.landing import markers, sources
from sessiondb.transfer.landing.lines import Lines
from sessiondb.transfer.landing.loader import Loader, changed_meanwhile
from sessiondb.transfer.landing.matching import Given
from sessiondb.transfer.landing.sources import Found, Source
from sessiondb.transfer.landing.stored import StoredSession, decoded
from sessiondb.transfer.loading import Description

DIFFERS = "the source differs from the stored session"

_STAMPS_KEPT = 8  # a session's files may have copies


class LeftAlone(Exception):
    """The source has something that is not to be added. The message says why."""


class Intake:
    """For a new session, or with `row` for a stored one. Its log goes to `lines`.

    Unless `may_write`, a stored session raises `LeftAlone` at the first thing that it lacks. With `again`, what the
    ledger says is forgotten. `known` keeps what one import has found out for its next sessions.
    """

    def __init__(
        self,
        core: Core,
        name: Name,
        row: SessionRow | None,
        found: Found | None,
        known: dict[object, Any],
        *,
        may_write: bool,
        again: bool,
    ) -> None:
        self._core, self._name, self._known, self._may_write = core, name, known, may_write or not row
        self._found, self._row = found, found.row if found else None
        self._source = found.source if found else Source("")
        self._again, self._loader = again, Loader(core, each_batch=self._require_same_rules)
        self._member = self._loader.add_to(row) if row else self._loader.add_session(name)
        self.stored, self.is_archive = StoredSession(core), bool(self._row and self._row.is_archive)
        ledger, self._rules = core.read(lambda tx: self._read(tx, row))
        self.ledger, self.is_first = ledger or Ledger(), ledger is None  # no read of it was recorded
        self.has_read_all = self.is_first and not again and self._was_stamped()
        trimmed = decoded(self.stored.page(pages.TRIMMED))
        self._trimmed = Counter(map(str, trimmed) if isinstance(trimmed, list) else ())
        self._modified = min(self._source.modified, core.engine.now())
        self.is_current = self._modified >= self.ledger.notes.get("modified", 0)
        self._own_rules = self._loader.admit.in_force(name.scope)
        self._standing = standing.Standing(self._rules, self._own_rules, known)
        self.lines = Lines(self, self._loader, self._member)
        self.kept_pages = 0  # those that differ from the source's, and stay as they are
        self.has_shrunk = False
        self.unknown_rules: set[str] = set()  # the labels of markers that no standing rule accounts for
        self._has_sought_markers = not row or self._has_ledger()
        self._has_grown = False
        self._given: Description | None = None
        self._known_protocol = 0
        self._labels: dict[str, str] = {}
        self._pages: dict[str, tuple[Any, datetime] | None] = {}  # those that differ from the stored
        self._passed_pages: set[str] = set()  # the source has had their stored values

    @property
    def has_rules(self) -> bool:
        return bool(self._own_rules or self._standing.rows)

    @cached_property
    def _own_erased(self) -> set[int]:
        """The marks of the lines that are gone from this session, whatever its forks still have."""
        ledger, gone, kept = self.ledger, set[int](), set[int]()
        for line in itertools.takewhile(ledger.had, itertools.count()):
            alias = ledger.aliases[line] if self._source.originals is None else 0
            (kept if self.stored.sees(ledger.keys[line]) else gone).update((ledger.marks[line], alias))
        return gone - kept - {0}

    def describe(self, given: Description) -> None:
        """Call once. A reader that knows the session's protocol, and so may add to it, calls it before all else."""
        self._given = given
        if not (self.lines or self._pages or self._passed_pages):
            self._known_protocol = given.protocol

    def allowed_text(self, key: str, text: str) -> str:
        """What the rules leave of text under that key. Nothing is written."""
        self._seek_markers()
        stored = self._loader.admit.of_scope(self._name.scope).value({key: self.hide(text)}, "labels")
        return str(values.decode_object(stored).get(key, ""))

    def set_label(self, key: str, value: str, earlier: Iterable[str] = ()) -> None:
        """`earlier` has the values that the label had when the source was shorter."""
        stored = self.stored.labels.get(key)
        if stored == value or (self._row and f" {key}" in self._row.kept_labels):
            return
        if markers.resembles(stored, value) and not self._standing.labels.issuperset(markers.labels_in(stored)):
            return  # it may be the same, with what no rule of this import hides
        if stored is not None and self.is_first and not any(markers.resembles(stored, old) for old in earlier):
            self._row = self._row and self._row._replace(kept_labels=f"{self._row.kept_labels} {key}")
        else:
            self._loader.admit.labels(self._name.scope, {key: value})  # so that its reader hears of a refusal
            self._labels[key] = value

    def remove_label(self, key: str, value: str) -> None:
        """If it has that value, and an import gave it."""
        if self.stored.labels.get(key) == value and self._row and f" {key}" not in self._row.kept_labels:
            self._member.labels[key] = None

    def put_page(self, name: str, value: Any, updated_at: datetime, *, is_new: bool = True) -> None:
        """Unless it `is_new`, the source had this value when it was last read."""
        if not self.stored.row:
            self.replace_page(name, value, updated_at)
        elif (stored := self.stored.page(name)) is not None and (
            markers.resembles(decoded(stored), value) or stored == self.admitted(value)
        ):
            self._passed_pages.add(name)
            self._pages.pop(name, None)
        elif is_new and not self.has_read_all:
            self._pages[name] = value, updated_at

    def replace_page(self, name: str, value: Any, updated_at: datetime) -> None:
        """Whatever it has now."""
        self.require_writable()
        self._loader.put_page(self._member, name, self.hide(value), updated_at)

    def delete_page(self, name: str, *, is_new: bool = True) -> None:
        self._pages.pop(name, None)
        if not self.stored.row:
            self._loader.delete_page(self._member, name)
        elif is_new and name in self.stored.page_names:
            self._pages[name] = None

    def is_erased(self, line: Given) -> bool:
        if (source := self._row) is None or self._again:
            return False
        if self._trimmed and self._trimmed[time := str(from_datetime(line.created_at))]:
            self._trimmed[time] -= 1
            return True
        if not self._own_erased.isdisjoint((line.mark, line.alias)):
            return True
        originals = self._source.originals
        if (key := ("erased", source.root or source[:2], originals)) not in self._known:
            self._known[key] = self._core.read(lambda tx: sources.erased_marks(tx, source, originals))
        erased: set[int] = self._known[key]
        return line.mark in erased or line.alias in erased

    def hide(self, value: Any) -> Any:
        return self._standing.hide(value)

    def admitted(self, value: Any) -> object:
        """As the store's policy would have it stored. None if there is no policy."""
        return self._loader.admit.of_scope(self._name.scope).value(value, "data") if self._own_rules else None

    def require_writable(self, left_behind: Iterator[int] | None = None) -> None:
        """Call it before anything is added. `left_behind` has entries that the source may be about to repeat."""
        if not self._has_grown and (row := self.stored.row):
            if row.protocol != self._known_protocol:  # only its own program knows what may be added to it
                raise LeftAlone(
                    f"{DIFFERS}, which is of another kind or has a protocol; move that away to import this one"
                )
            if has_dead_owner(row):
                raise LeftAlone(f"{DIFFERS}, whose owner has died; prune, and import again")
            if not self._may_write:
                raise LeftAlone(f"{DIFFERS}, and has turns that it lacks; import with --update to add them")
            self._seek_markers()
        self._standing.require_all()
        self._has_grown = True
        dropped = itertools.filterfalse(self.stored.is_passed, left_behind or ())
        if not self.has_rules and any(
            _quoted(label) not in self.ledger.notes for label in self.stored.markers(dropped)
        ):
            raise LeftAlone(
                "the source has diverged from the stored session, and could bring back what was redacted there; "
                "import with --policy to keep both"
            )

    def finish(self) -> bool:
        """Write the rest. Returns whether the session has gained anything."""
        given = self._given
        assert given is not None
        if not self.stored.row:
            self.require_writable()
            self.lines.settle(is_recorded=False)
            self._loader.describe(self._member, given._replace(data=self.hide(given.data)))
        elif self.lines or self.is_archive:
            self._update(given)
        elif self._pages or not self._has_fields(given.data):
            raise LeftAlone(f"{DIFFERS}, and has no log to add to it; move that away, and import with --again")
        if not self._may_write:
            return False
        if self._labels:
            self._loader.set_labels(self._member, self.hide(self._labels))
        if self.is_current:
            self.ledger.notes["modified"] = self._modified
        if self._has_grown:
            self._loader.finish(self._record)
            return True
        with contextlib.suppress(ClaimedError):  # nothing is missing, and these can wait
            if self._row or self._labels:
                self._loader.finish(self._record)
            return bool(self._labels)
        return False

    def discard(self) -> None:
        self._loader.discard()

    def _read(self, tx: Transaction, row: SessionRow | None) -> tuple[Ledger | None, set[RuleRow]]:
        if row:
            self.stored.read(tx, row)
        try:
            ledger = Ledger.of(tx, self._row) if row and self._row and not self._again else None
        except ValueError:
            raise InvalidInputError("the record of what was read of it is damaged; import it with --again") from None
        return ledger, source_rows.rules_for(tx, self._name.scope, self._row)

    def _has_ledger(self) -> bool:
        """Even one that `again` forgets."""
        source = self._row
        return not self.is_first or bool(source and self._core.read(lambda tx: source_rows.ledger_text(tx, source)))

    def _was_stamped(self) -> bool:
        """Before there were ledgers, a page had the stamps of the files that were read whole."""
        stamps = decoded(self.stored.page(pages.STAMPS))
        return isinstance(stamps, list) and self._source.stamp.partition(" ")[0] in stamps

    def _seek_markers(self) -> None:
        """A session with no ledger may have been redacted when nothing recorded by which rules."""
        if not self._has_sought_markers and self._may_write:
            self._has_sought_markers = True
            from sessiondb.policy.secrets import SECRET_RULES

            labels = self.stored.markers(self.stored.keys())
            if not labels.isdisjoint(rule.label for rule in SECRET_RULES):
                secrets = RuleRow(self._row.id if self._row else "", standing.SECRETS, "")
                self._standing = standing.Standing({*self._rules, secrets}, self._own_rules, self._known)
            self.unknown_rules = labels - self._standing.labels

    def _update(self, given: Description) -> None:
        if self._row:
            self._seek_markers()
        is_behind = self.lines.is_behind() and not self.lines.has_new
        is_recorded = bool(self._found and self._found.session and self.is_first)
        self.lines.settle(is_recorded=is_recorded)
        is_behind &= not self.lines.earlier
        self.has_shrunk = is_behind and (self.is_archive or not self._has_fields(given.data))
        self._queue_pages(is_behind)
        if is_aside := is_behind or bool(self.lines.beside) or not self._standing.are_all_had:
            self._labels = {key: value for key, value in self._labels.items() if key not in self.stored.labels}
        stored = self.stored.data
        if self._has_grown or not self._labels.keys().isdisjoint(self.stored.labels):  # the data may have the name too
            data = stored
            if isinstance(stored, dict) and not is_aside:
                data = stored | self.hide(markers.merged(stored, given.data))
            is_same = data is stored or data == stored
            self._loader.describe(self._member, given._replace(data={} if is_same else data), keeps_data=is_same)
        for name in self.stored.page_names & {pages.STAMPS, pages.TRIMMED} if self._row else ():
            self._loader.delete_page(self._member, name)

    def _queue_pages(self, is_behind: bool) -> None:
        stored = self.stored.page_names - self._passed_pages
        wanted = {name: page for name, page in self._pages.items() if name not in stored}
        self.kept_pages = len(self._pages) - len(wanted)
        if not self.lines.has_new and (self.kept_pages or is_behind):
            return  # an earlier copy of the source, whose other pages have been deleted since
        for name, page in wanted.items():
            if page is None:
                self.require_writable()
                self._loader.delete_page(self._member, name)
            else:
                self.replace_page(name, markers.merged(decoded(self.stored.page(name)), page[0]), page[1])

    def _has_fields(self, data: dict[str, Any]) -> bool:
        """Whether the stored data has all of `data`. It may have gained more."""
        stored = self.stored.data
        if not isinstance(stored, dict):
            return False
        if markers.resembles({key: stored[key] for key in data if key in stored}, data):
            return True
        admitted = decoded(self._loader.admit.of_scope(self._name.scope).data(data))
        return all(key in stored and values.same(stored[key], item) for key, item in admitted.items())

    def _require_same_rules(self, tx: Transaction) -> None:
        """Else a batch could land behind the redaction's search."""
        if source_rows.rules_for(tx, self._name.scope, self._row) != self._rules:
            raise ConflictError("the store was redacted while the session was being imported")

    def _record(self, tx: Transaction) -> None:
        """With the last batch."""
        self._require_same_rules(tx)
        if self.lines.has_replaced:
            self._loader.expect_unseen_entries(tx)
        if not (self._found and self._row and self._member.row):
            return
        if sources.find(tx, self._found.name, self._source).row.session != self._found.row.session:
            raise changed_meanwhile()
        if self._own_rules and any(rule.action == WITHHOLD for rule in self._own_rules.rules.rules):
            self.ledger.notes["withheld"] = 1  # which leaves no marker, so stored text shows nothing
        if not self.has_rules:
            self.ledger.notes |= dict.fromkeys(map(_quoted, self._loader.markers), 1)
        if self._source.stamp and not self.kept_pages:
            self.ledger.stamps = [*self.ledger.stamps, self._source.stamp][-_STAMPS_KEPT:]
        self.ledger.rekey(self._loader.key_of).save(tx, self._row._replace(session=self._member.row.key))
        source_rows.add_rules(tx, self._standing.rows - self._rules)


def _quoted(label: str) -> str:
    """The note that the source itself had a marker of that label, as when its agent read a redacted text."""
    return str(mark(f"quoted {label}"))
