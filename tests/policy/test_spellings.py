"""A rule matches a letter with an accent however the rule and the text spell it."""

import itertools
import random
import unicodedata
from functools import partial

import pytest

from sessiondb import Policy, RefusedError
from sessiondb.core import scanning

nfc, nfd = partial(unicodedata.normalize, "NFC"), partial(unicodedata.normalize, "NFD")
MARK = "[REDACTED:x]"
AROUND = f"{nfd('é')} {nfc('é')} \u212b \ud83c "
both_ways = pytest.mark.parametrize(("rule", "text"), list(itertools.product([nfc, nfd], repeat=2)), ids=range(4))


@pytest.fixture
def stored(connect):
    return lambda value, **rules: connect(":memory:", policy=Policy(**rules)).create().pages.put("p", value).value


@both_ways
@pytest.mark.parametrize("name", ["Müller", "Émile", "José", "Nguyễn", "김민준", "がっこう", "\u0958\u093e"])
def test_only_the_match_changes(stored, rule, text, name):
    for before in ("", AROUND, AROUND * 40, *("x" * size for size in range(250, 257))):
        value = [f"{before}{text(name)}{text(name)} {AROUND}{text(name)}"]
        assert stored(value, redact={"x": rule(name)}) == [f"{before}{MARK}{MARK} {AROUND}{MARK}"]


@pytest.mark.parametrize("text", [nfc, nfd, lambda text: nfc(text[:7]) + nfd(text[7:])], ids=range(3))
@pytest.mark.parametrize("pattern", [
    "(?i)MÜLLER SCHRÖDER", "M[üu]ller Schr.der", r"M\x{fc}ller \pL+", r"Mu\x{308}ller Schro\x{308}?der",
    nfd("Müller ") + "Schröder", rf"(?P<ü>{nfd('Müller')}) \QSchröder\E",
])  # fmt: skip
def test_any_way_to_write_the_rule(stored, pattern, text):
    assert stored(text("Müller Schröder"), redact={"x": pattern}) == MARK


@pytest.mark.parametrize(
    ("pattern", "text"),
    [("Rene", "René"), (nfd("Müller|Rene"), "René"), (nfd("이수"), "이순"), (nfd("Müller"), "Muller")],
)
def test_another_word_stays(stored, pattern, text):
    assert stored(text, redact={"x": pattern}) == text


@both_ways
def test_every_table_and_place(connect, stored, rule, text):
    table, name = {"x": rule("Müller")}, text("Müller")
    assert stored([name, "b"], withhold=table) == ["b"]
    for value, action in [([name], "refuse"), ({name: 1}, "redact"), (name.encode() + b"\xff", "redact")]:
        with pytest.raises(RefusedError):
            stored(value, **{action: table})
    with pytest.raises(RefusedError):
        connect(":memory:", policy=Policy(redact=table)).create(name)


@both_ways
def test_scan_and_redact(db, rule, text):
    policy = Policy(redact={"x": rule("Müller")})
    (chat := db.create("a")).append([text("é Müller")])
    assert len(list(scanning.scan(db._core, policy, None))) == 1
    assert db.redact(policy) == ([("", "a")], [])
    assert next(chat.entries()).data == [text(f"é {MARK}")]


@both_ways
def test_a_marker_with_an_accent_is_left_alone(stored, rule, text):
    marker = f"[REDACTED:{text('Müller')}]"
    assert stored(marker + AROUND, redact={text("Müller"): rule("Müller")}) == marker + AROUND


def test_the_rest_of_any_text_stays_as_it_was_written(connect):
    choose = random.Random(1)
    for rule in (nfc, nfd):
        pages = connect(":memory:", policy=Policy(redact={"x": rule("<ü>")})).create().pages
        for _ in range(50):
            parts = [
                "".join(choose.choices("aéé각\u1100\u1161\u0301\u0323\u0f73\u212b\u0958 ", k=200)) for _ in range(3)
            ]
            assert pages.put("p", choose.choice([nfc, nfd])("<ü> ").join(parts)).value == f"{MARK} ".join(parts)


@both_ways
def test_a_long_run_of_marks_is_never_normalised_at_once(stored, monkeypatch, rule, text):
    """That takes time by the square of its length."""
    sizes, marks, name = [], "a" + "\u0301" * 20_000 + "\u0323" * 20_000, text(" Müller")

    def measured(function, form, text):
        sizes.append(len(text))
        return function(form, text)

    for function in (unicodedata.normalize, unicodedata.is_normalized):
        monkeypatch.setattr(unicodedata, function.__name__, partial(measured, function))
    assert stored([marks + name], redact={"x": rule("Müller")}) == [f"{marks} {MARK}"]
    assert max(sizes) < 300
