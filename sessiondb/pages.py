"""`Pages`: the named values of one session."""

from collections.abc import ItemsView, Iterator, MutableMapping, ValuesView
from typing import Any

from sessiondb import arguments, values
from sessiondb.core.handle import Handle, Write
from sessiondb.engine import Transaction
from sessiondb.errors import ConflictError
from sessiondb.records import ANY, Page, Unconditional
from sessiondb.rows import pages
from sessiondb.rows.pages import PageRow

_PAGES_PER_STEP = 200
_BYTES_PER_STEP = 4 * 1024 * 1024


class Pages(MutableMapping[str, Any]):
    """A mapping in which every access goes to the database. A value is JSON, or `bytes` as a whole.

    Changing a value that was read changes nothing until it is assigned again.
    """

    def __init__(self, session: Handle) -> None:
        self._session = session
        self._key = session._key

    def read(self, name: str) -> Page | None:
        """The page with its revision, for a conditional `put` or `delete`."""
        name = arguments.page_name(name)
        row = self._session._read(lambda tx: pages.find(tx, self._key, name))
        return self._page(row) if row else None

    def put(self, name: str, value: Any, *, if_revision: int | Unconditional | None = ANY) -> Page:
        """Write a page. Raises `ConflictError` unless it is at `if_revision`; None means only if absent."""
        return self._page(self._put(name, value, _condition(if_revision)))

    def delete(self, name: str, *, if_revision: int | Unconditional | None = ANY) -> bool:
        """Whether a page was deleted: False if there is none, or it is not at `if_revision`."""
        name, expected = arguments.page_name(name), _condition(if_revision)
        revision = None if expected is ANY else expected
        return self._session._write(
            lambda write: expected is not None and pages.delete(write.tx, self._key, name, revision)
        )

    def scan(
        self, prefix: str = "", *, reverse: bool = False, after: str | None = None, limit: int | None = None
    ) -> Iterator[Page]:
        """Pages in order of code point, past `after`. It reads in steps, and holds no transaction between them."""
        if after is not None:
            after = _part_of_name(after, "after")
        limit = arguments.optional_count(limit, "limit")
        return self._scan(
            _part_of_name(prefix, "prefix"), reverse, after, arguments.MAX_INTEGER if limit is None else limit
        )

    def names(self, prefix: str = "") -> list[str]:
        prefix = _part_of_name(prefix, "prefix")
        return self._session._read(lambda tx: pages.names(tx, self._key, prefix))

    def __getitem__(self, name: str) -> Any:
        page = self.read(name)
        if page is None:
            raise KeyError(name)
        return page.value

    def __setitem__(self, name: str, value: Any) -> None:
        self._put(name, value, ANY)

    def __delitem__(self, name: str) -> None:
        if not self.delete(name):
            raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        checked = arguments.page_name(name)
        return self._session._read(lambda tx: pages.revision(tx, self._key, checked)) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self.names())

    def __len__(self) -> int:
        return self._session._read(lambda tx: pages.count(tx, self._key))

    def __repr__(self) -> str:
        return f"<Pages of {self._session._name}>"

    # The inherited forms of these take several transactions, between which another writer could change a page.

    def items(self) -> ItemsView[str, Any]:
        return _Items(self)

    def values(self) -> ValuesView[Any]:
        return _Values(self)

    def update(self, other: Any = (), /, **more: Any) -> None:
        """Write several pages in one transaction."""
        admission = self._session._admission()
        given = {arguments.page_name(name): value for name, value in dict(other, **more).items()}
        batch = [(name, admission.page(self._key, name, value)) for name, value in given.items()]

        def work(write: Write) -> None:
            for name, stored in batch:
                pages.put(write.tx, self._key, name, stored, write.revision, write.now)

        self._session._write(work, admission)

    def setdefault(self, name: str, default: Any = None, /) -> Any:
        while (page := self.read(name)) is None:
            try:
                return self.put(name, default, if_revision=None).value
            except ConflictError:
                continue
        return page.value

    def pop(self, name: str, default: Any = ANY, /) -> Any:
        name = arguments.page_name(name)
        page = self._session._write(lambda write: self._take(write.tx, name))
        if page is None and default is ANY:
            raise KeyError(name)
        return default if page is None else page.value

    def popitem(self) -> tuple[str, Any]:
        def work(write: Write) -> Page | None:
            return next((self._take(write.tx, name) for name in pages.names(write.tx, self._key, "", limit=1)), None)

        if (page := self._session._write(work)) is None:
            raise KeyError("there are no pages")
        return page.name, page.value

    def clear(self) -> None:
        self._session._write(lambda write: pages.delete_all(write.tx, self._key))

    def _put(self, name: str, value: Any, expected: int | Unconditional | None) -> PageRow:
        name, admission = arguments.page_name(name), self._session._admission()
        stored = admission.page(self._key, name, value)

        def work(write: Write) -> PageRow:
            if expected is not ANY and (found := pages.revision(write.tx, self._key, name)) != expected:
                raise ConflictError(
                    f"page {name!r} of {self._session._name} is {_state(found)}, not {_state(expected)}; "
                    "read it again and retry",
                    expected,
                    found,
                )
            pages.put(write.tx, self._key, name, stored, write.revision, write.now)
            return PageRow(name, stored, write.revision, write.now)

        return self._session._write(work, admission)

    def _take(self, tx: Transaction, name: str) -> Page | None:
        row = pages.find(tx, self._key, name)
        return self._page(row) if row and pages.delete(tx, self._key, name) else None

    def _scan(self, prefix: str, reverse: bool, after: str | None, limit: int) -> Iterator[Page]:
        def step(tx: Transaction) -> tuple[list[PageRow], bool]:
            """Its pages, and whether there may be more. A large value takes a query of its own."""
            largest = _BYTES_PER_STEP // max(count, 1)
            found = pages.scan(tx, self._key, prefix, reverse=reverse, after=after, limit=count, largest=largest)
            rows, size = [], 0
            for row in found:
                rows.append(row := (pages.find(tx, self._key, row.name) or row) if row.stored is None else row)
                size += len(row.stored) if isinstance(row.stored, str | bytes) else 0
                if size > _BYTES_PER_STEP:
                    return rows, True
            return rows, len(rows) == count

        count = min(limit, _PAGES_PER_STEP)
        while True:
            rows, more = self._session._read(step)
            for row in rows:
                after, limit = row.name, limit - 1
                yield self._page(row)
            if not (more and limit):
                return
            count = min(limit, _PAGES_PER_STEP, 2 * len(rows))  # fewer among large values, which cost time to measure

    def _page(self, row: PageRow) -> Page:
        try:
            return Page(row.name, values.decode(row.stored), row.revision)
        except ValueError:
            raise values.damaged(f"page {row.name!r} of {self._session._name}") from None


class _Items(ItemsView[str, Any]):
    """`items()`, read by a scan."""

    _mapping: Pages

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((page.name, page.value) for page in self._mapping.scan())


class _Values(ValuesView[Any]):
    """`values()`, read by a scan."""

    _mapping: Pages

    def __iter__(self) -> Iterator[Any]:
        return (page.value for page in self._mapping.scan())


def _condition(if_revision: object) -> int | Unconditional | None:
    return ANY if if_revision is ANY else arguments.optional_count(if_revision, "if_revision")


def _part_of_name(value: object, what: str) -> str:
    return arguments.text(value, what, arguments.MAX_PAGE_NAME, may_be_empty=True)


def _state(revision: int | None) -> str:
    return "absent" if revision is None else f"at revision {revision}"
