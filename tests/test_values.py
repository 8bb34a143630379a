import enum
import json
import re
from datetime import datetime, timedelta

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sessiondb import InvalidInputError, ProcessId, values
from tests.support import by_hand

pytestmark = pytest.mark.every_engine

MIB = 1024 * 1024

texts = st.text() | st.lists(st.sampled_from(["\0", "\\", "\ud83d", "\ude00", "\\ud83d", "\\uDE00", "😀", '"'])).map(
    "".join
)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=12,
)


def nested(levels):
    value = []
    for _ in range(levels - 1):
        value = [value]
    return value


@pytest.fixture
def session(connect):
    return connect(durability="normal").create("a")


@settings(max_examples=300)
@given(json_values | st.binary())
@example(2**64 + 1)
@example(-0.0)
@example("\ud83d\ude00")
@example("\\\ud83d\\\ude00\\\\ud83d\ude00")
@example(b"")
def test_a_value_reads_back_the_same(session, value):
    session.pages["p"] = value
    assert ascii(session.pages["p"]) == ascii(value)


def test_tuples_and_subclasses_read_back_as_plain_json(session):
    colour, size = enum.StrEnum("Colour", ["red"]), enum.IntEnum("Size", ["small"])
    session.pages[colour.red] = (colour.red, {colour.red: size.small})
    assert repr(dict(session.pages)) == "{'red': ['red', {'red': 1}]}"


def test_what_is_stored_is_json_that_others_can_read(session, path):
    session.pages["p"] = ["é😀", "cut \ud83c"]
    [(text,)] = by_hand(path, "SELECT value FROM pages")
    assert text == '["é😀","cut \\ud83c"]'
    by_hand(path, "UPDATE pages SET checksum = NULL, value = ?", json.dumps("😀"))
    assert session.pages["p"] == "😀"


@pytest.mark.parametrize(("value", "message"), [
    ({"items": [1, 2, 3, datetime(2020, 1, 1)]}, "data.items[3]: datetime"),
    ({"a b": {"c": {1}}}, "data['a b'].c: set"),
    ({"x": {1: "one"}}, "data.x: int key"),
    ({"x": [float("nan")]}, "data.x[0]: nan"),
    ({"x": float("-inf")}, "data.x: -inf"),
    ({"x": b"raw"}, "data.x: bytes"),
    ({"x": 10**4300}, "data.x: int of more than"),
    ([], "data must be a dict"),
], ids=range(8))  # fmt: skip
def test_what_is_not_json_is_refused_with_its_path(db, value, message):
    with pytest.raises(InvalidInputError, match=re.escape(message)):
        db.create("b", data=value)
    assert db.list() == []


def test_the_limit_on_depth(session):
    session.pages["p"] = nested(200)
    assert session.pages["p"] == nested(200)
    loop, shared = [], nested(150)
    loop.append(loop)
    deeper = shared
    for _ in range(60):
        deeper = [deeper]
    for value in (nested(201), nested(1000), loop, [shared, deeper]):
        with pytest.raises(InvalidInputError, match="200 levels"):
            session.pages["p"] = value


def test_the_limit_on_size(session):
    session.pages["p"] = bytes(64 * MIB)
    assert len(session.pages["p"]) == 64 * MIB
    bomb = ["x"]
    for _ in range(100):
        bomb = [bomb, bomb]
    for value in (bytes(64 * MIB + 1), "x" * (64 * MIB - 1), "é" * (32 * MIB), bomb):
        with pytest.raises(InvalidInputError, match="64 MiB"):
            session.pages["p"] = value


@given(json_values)
@example(["é\0" * 40, 10**40, False, [], {}])
def test_a_large_value_is_measured_to_the_byte_before_its_text_is_made(value):
    assert values._exact_size([value, value], {}) == len(values.encode_json([value, value], "it").encode())


@pytest.mark.parametrize(("longest", "use"), [
    (512, lambda db, text: db.create(text).id),
    (512, lambda db, text: db.create(parent=text).parent),
    (2000, lambda db, text: db.create(scope=text).scope),
    (1024, lambda db, text: db.create().pages.put(text, 1).name),
])  # fmt: skip
def test_the_limits_on_names_are_in_bytes(db, longest, use):
    for fine in ("é" * (longest // 2), "'; DROP TABLE sessions; --", "../..", " \n"):
        assert use(db, fine) == fine
    for bad in ("é" * (longest // 2) + "x", "a\0b", "\udc80", 7, b"a"):
        with pytest.raises(InvalidInputError):
            use(db, bad)


@pytest.mark.parametrize("call", [
    lambda db: db.create(""), lambda db: db.get(None), lambda db: db.create(scope=None),
    lambda db: db.create(protocol=-1), lambda db: db.create(protocol=2**63), lambda db: db.create(protocol=True),
    lambda db: db.create(owner=0), lambda db: db.create(owner="1"), lambda db: db.create(owner=True),
    lambda db: db.create(owner=ProcessId(2**64)), lambda db: db.create(owner=ProcessId(1, host="\udc80")),
    lambda db: db.list(limit=-1), lambda db: db.list(after="a"), lambda db: db.list(where=[1]),
    lambda db: db.claim(wait=-1), lambda db: db.claim(wait=float("nan")), lambda db: db.claim(lease=0),
    lambda db: db.prune(older_than=30), lambda db: db.prune(older_than=timedelta(-1)),
    lambda db: db.prune(keep_latest=-1),
    lambda db: db.delete("a", if_owner="me"), lambda db: db.backup(""), lambda db: db.backup(3),
])  # fmt: skip
def test_a_bad_argument_is_refused_and_nothing_is_written(db, call):
    with pytest.raises(InvalidInputError):
        call(db)
    assert db.list() == db.claims() == []
