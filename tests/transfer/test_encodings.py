"""Bytes that are not text, and torn ends, in each encoding that an import reads."""

import json

import pytest

from sessiondb import InvalidInputError
from sessiondb.formats import restore
from tests.support.dumps import VERSION_1
from tests.support.pi import V3_HEADER, imported, node, user

pytestmark = pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])


def saved(path, text, encoding):
    """With a BOM. A lone surrogate becomes bytes that are not text."""
    path.write_bytes(f"\ufeff{text}".encode(encoding, "surrogatepass"))
    return path


def chat(*texts):
    nodes = [node(str(n), str(n - 1) if n else None, message=user(text)) for n, text in enumerate(texts)]
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in [V3_HEADER, *nodes])


def contents(session):
    return [entry.data["message"]["content"] for entry in session.entries()]


def test_bad_bytes_spoil_only_their_line_and_a_real_replacement_character_none(db, tmp_path, encoding):
    session, warnings = imported(db, saved(tmp_path / "s.jsonl", chat("\ufffd", "a\ud83db", "\ufffd!"), encoding))
    replaced = "a\ud83db".encode(encoding, "surrogatepass").decode(encoding, "replace")
    assert contents(session) == ["\ufffd", replaced, "\ufffd!"]
    assert warnings == [(3, "bytes that are not text were replaced with U+FFFD")]


@pytest.mark.parametrize("kept", [1, 2, 3])
def test_a_file_torn_inside_a_character_loses_only_its_last_line(db, tmp_path, encoding, kept):
    path = saved(tmp_path / "s.jsonl", chat("whole", "🍅").partition("🍅")[0], encoding)
    path.write_bytes(path.read_bytes() + "🍅".encode(encoding)[:kept])
    session, warnings = imported(db, path)
    assert (contents(session), warnings) == (["whole"], [(3, "the last line is unfinished; left out")])


def test_long_lines_of_wide_characters_are_read_whole(db, tmp_path, encoding):
    texts = ["é🍅\u2028\x85" * 40_000, "x" * 70_001, "🍅" * 50_000]
    session, warnings = imported(db, saved(tmp_path / "s.jsonl", chat(*texts), encoding))
    assert (contents(session), warnings) == (texts, [])


@pytest.mark.parametrize(("before", "cause"), [("", "not UTF-8 text"), ("\\", "not valid JSON")])
def test_a_dump_with_bad_bytes_in_a_string_is_refused(db, tmp_path, encoding, before, cause):
    text = VERSION_1.read_text("utf-8").replace('"id":"chat"', f'"id":"chat{before}\udc80"')
    with pytest.raises(InvalidInputError, match=f"line 3: {cause}"):
        restore(db, saved(tmp_path / "dump.jsonl", text, encoding))
    assert db.list(dead=True) == []
