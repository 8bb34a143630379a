"""Whatever comes between two writes through one handle must count."""

import contextlib

import pytest

from sessiondb import ClaimedError, ConflictError, NotFoundError, VersionError
from tests.support import by_hand, ids

pytestmark = pytest.mark.every_engine


def logged(session, branch="main"):
    return [entry.data for entry in session.entries(branch)]


@pytest.fixture(params=["another store", "this store", "this transaction"])
def other(request, db, connect):
    """The store through which something comes between."""
    with db.transaction() if request.param == "this transaction" else contextlib.nullcontext():
        yield connect() if request.param == "another store" else db


def test_a_write_notices_what_came_after_the_last(db, other):
    session = db.create("a")
    first = session.append(1)
    other.get("a").append(2)
    assert session.append(3).parent != first.id
    other.get("a").set_branch("main", first.id)
    assert session.append(4).parent == first.id
    assert (logged(session), logged(session, None), session.revision) == ([1, 4], [1, 2, 3, 4], 6)

    other.create("b")
    session.append(5)
    assert ids(db.list()) == ["a", "b"]

    with other.claim("a"), pytest.raises(ClaimedError):
        session.append("refused")
    session.append(6)
    other.delete("a")
    with pytest.raises(NotFoundError):
        logged(session)
    with pytest.raises(NotFoundError):
        session.append("refused")


def test_a_handle_keeps_its_own_kinds_of_write_apart(db, other):
    session = db.create("a")
    first, second = session.extend([1, 2])
    session.pages["p"] = 1
    assert session.append("side", branch="side").parent is None
    assert session.append(3, if_tip=second.id).parent == second.id
    session.set_branch("main", first.id)
    session.extend([])
    with pytest.raises(ConflictError):
        session.append("refused", if_tip=second.id)
    assert session.append(4).parent == first.id
    session.delete_branch("main")
    assert session.append(5).parent is None
    assert (logged(session, None), session.revision, db.check()) == ([1, 2, "side", 3, 4, 5], 9, [])


def test_a_write_does_not_build_on_one_that_was_rolled_back(db, other):
    session = db.create("a")
    first = session.append(1)
    with pytest.raises(ZeroDivisionError), db.transaction():
        session.append("undone")
        raise ZeroDivisionError
    assert session.append(2).parent == first.id
    assert (logged(session, None), session.revision, db.check()) == ([1, 2], 3, [])


def test_a_write_notices_a_change_by_hand_after_the_last(db, path):
    session = db.create("a")
    session.append(1)
    by_hand(path, "UPDATE alembic_version SET version_num = '9999'")
    for _ in range(2):
        with pytest.raises(VersionError):
            session.append("refused")
