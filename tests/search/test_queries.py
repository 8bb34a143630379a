"""What a query means, and which text it meets. Each case runs with the index and without."""

import base64
import random
import unicodedata

import pytest

from tests.support.searching import found

pytestmark = pytest.mark.every_engine

# A text, the queries that find it, and some that do not if they are exact.
MEANINGS = [
    ("red ripe tomato", ["tomato", "tomato red", " red\n tomato ", "red red"], ["tom", "mato", "red radish"]),
    ("red ripe tomato", ['"ripe tomato"', 'tomato "red ripe"', '"red"'], ['"tomato ripe"', '"red tomato"', '"red ri"']),
    ("red ripe tomato", ["tom*", "t*", "tomato*", "ri* red", "TOM*"], ["mato*", "tomatoes*", "tom* rad*"]),
    ("red, ripe;\n(tomato)", ["ripe", '"red ripe tomato"', "red-ripe", "ripe.tomato", "red?"], ["red-tomato"]),
    ("see src/seeds/lots.py:42", ["lots.py", "seeds/lots", "42", "src/seeds/lots.py:42"], ["src/lots", "4"]),
    ("Crème BRÛLÉE", ["creme brulee", "CRÈME", "cre\u0300me", "brûl*", '"creme brulee"'], ["cream"]),
    ("cre\u0300me", ["crème", "creme"], ["cre", "me"]),
    ("creme", ["crème"], []),
    ("Straße ΟΔΌΣ Москва", ["STRASSE", "straße", "οδος", "москва", "Моск*"], ["моск"]),
    ("call parseSeedLot now", ["parseSeedLot", "parseseedlot", "PARSESEEDLOT", "parse", "seed", "Lot"], ["eed"]),
    ("call parseSeedLot now", ["parseSe*", "parsese*", "see*", '"call parseSeedLot now"'], ["parseSeedBag"]),
    ("parseseedlot", ["parseSeedLot"], ["seed"]),
    ("readHTTPHeader", ["http", "header", "read", "readhttpheader"], []),
    ("a germination_rate of 9", ["germination_rate", "germination", "RATE", "germination_r*"], ["rate_germination"]),
    (
        "发芽率为什么丢失",
        ["发", "失", "芽率", "率为什么", "发芽率为什么丢失", "丢失 发芽"],
        ["芽发", "发率", "发芽率丢失"],
    ),
    ("トマトの種をまきました", ["トマト", "種", "の種を", "まきまし"], ["マトト", "トマト種"]),
    ("用parseSeedLot解析v2数据", ["parseSeedLot", "解析", "seed 数据", "v2"], ["用解"]),
    ("मुझे हिन्दी पसंद है", ["हिन्दी"], ["किताब"]),
    ("before\0after \ud800 lone", ["before", "after", "lone", "before\0after", "\ud800 lone"], ["beforeafter"]),
    ('line\nnext\ttab "quoted" back\\slash', ["next", "tab", "quoted", "slash"], ["nnext", "ttab"]),
    ("데이터베이스를 옮겼다", ["데이터베이스", "데이터", "옮겼다"], ["베이터"]),
    ("\x1b[1;31merror\x1b[0m: no \x1b[Kseeds", ["error", '"error no seeds"'], ["31merror", "0m", "1"]),
    (r'{"out": "one\ntwo \u53d1\u82bd caf\u00e9", "lot": 417, "cut', ["two", "发芽", "cafe", "417"], ["ntwo", "u53d1"]),
    (r'[{"path": "C:\\new\\table"}]', ["new", "table"], ["ew"]),
    (r"C:\new\table", ["new", "table"], ["ew"]),
    # All else is text, whatever it means to FTS5, tsquery, LIKE or SQL.
    ("salt and pepper", ["salt AND pepper", "-salt", "^pepper", "+salt", "(salt)", "!salt"], ["salt OR sugar"]),
    ("salt and pepper", ['"salt', 'salt"', "salt & pepper", "'salt'", "*salt", "salt\\"], ["salt NOT sugar", "sal%"]),
    ("salt and pepper", ["salt | pepper", "{salt}", "salt:and"], ["NEAR(salt pepper)", "s_lt", "x' OR 1=1 --"]),
    ("do NOT go NEAR it OR else", ["NOT", "NEAR", "OR", "not near or"], ["AND"]),
    ("no word * here", [], ["", " ", "*", '""', '"', "?!", "_", "\0", '"*"', "\ud800"]),
]


@pytest.fixture(params=["indexed", "scanned"])
def finder(request, db, connect):
    return db if request.param == "indexed" else connect(readonly=True)


def test_what_a_query_finds(db, finder):
    with db.transaction():
        for number, (text, _, _) in enumerate(MEANINGS):
            db.create("s", scope=str(number)).append(text)
    wrong = [
        (text, query)
        for number, (text, finding, missing) in enumerate(MEANINGS)
        for query in finding + missing
        if bool(finder.search(query, scope=str(number), exact=True)) != (query in finding)
        or (query in finding and [hit.complete for hit in finder.search(query, scope=str(number))] != [True])
    ]
    assert wrong == []


# The values of a session, and the queries of which it has all the words, some of them, and too few.
LOOSELY = [
    (["the migrations failed"], ["migration fail", "Migrating", "failing"], ["failed deploy"], ["migr", '"migration"']),
    (["retry it", "a timeout"], ["why did we retry the timeouts?", "retries, timeout"], ["retry never"], ["try"]),
    (["we wrote it and ran it"], ["write", "written", "running", "who writes"], [], ["writer", "rant"]),
    (["the dog's lead"], ["dog", "dog\u2019s lead", "why didn't the dog's lead"], ["dog leash"], ["cat's"]),
    (["to be or not"], ["to be", "not"], ["be it"], ["the", "be gone"]),
    (["ask about salt"], ["Will salt", "will it salt"], ["ask Will", "IT salt"], ["IT"]),
    (
        ["sea salt", "pepper"],
        ['"sea salt" pepper', "pep* sea"],
        ['"sea salt" sugar'],
        ['"salt sea" pepper', "sug* sea"],
    ),
    (["a migration"], ["migrati*", "migration*"], [], ["migrations*", '"a migrate"']),
    (["happy"], ["happiness", "happ*"], [], ["happi*"]),
    (["parseSeedLots()"], ["parsing seeds", "lot", "parseSeedLot", "parse_seed_lots"], ["lots.py seed"], ["lots.py"]),
    (["repo.findByIdOrNull(a rate limit)"], ["**Limit:** rate"], ["repo.findById", "rate-limiting"], ["rate-card"]),
    (["a deadlock"], ["deadlock. What was it?"], [], []),
    (["lot of seed"], [], [], ['("seed lot")', "\u201cseed lot\u201d"]),
    (["发芽率为什么丢失"], ["发芽率 丢失"], ["为什么发芽率丢失", "发芽了吗"], ["率发", "失发为"]),
    (["repo.findByIdOrNull(7)"], ["findById", "findByIdOrNull", "OrNull"], [], ["findByName"]),
    (["seed", "lot"], ["seed lot"], ["seed seed_lot"], ["seed_lot", '"seed lot"']),
]


def test_words_are_found_in_any_form_and_any_value(db, finder):
    with db.transaction():
        for number, (values, *_) in enumerate(LOOSELY):
            db.create("s", scope=str(number)).extend(values)
    wrong = [
        (values, query)
        for number, (values, *groups) in enumerate(LOOSELY)
        for queries, expected in zip(groups, ([True], [False], []), strict=True)
        for query in queries
        if [hit.complete for hit in finder.search(query, scope=str(number))] != expected
    ]
    assert wrong == []


def test_exact_takes_no_other_form_and_passes_over_no_word(db, finder):
    db.create("a").append("the migrations failed")
    assert [found(finder, query, exact=True) for query in ("failed the", "migration", "a migrations")] == [
        ["a"],
        [],
        [],
    ]


def test_a_long_run_of_combining_marks_is_normalized_in_short_pieces(db, monkeypatch):
    lengths, normalize = [], unicodedata.normalize
    monkeypatch.setattr(
        unicodedata, "normalize", lambda form, text: (lengths.append(len(text)), normalize(form, text))[1]
    )
    db.create("a").append("a" + "\u0301\u0316" * 50_000 + " tomato")
    assert found(db, "tomato") == ["a"] and max(lengths) < 300


def test_any_input_is_a_query(db, finder):
    db.create("a").append("salt and pepper")
    chance, pieces = random.Random(0), [*'""**  ()\'\\:-^&|!<>_%\0\ud800\u0301发ßİ', "salt", "NEAR", "AND", "sugar"]
    for _ in range(200):
        query = "".join(chance.choices(pieces, k=chance.randint(1, 8)))
        assert found(finder, f"turnip {query}", exact=True) == []
        assert found(finder, query) in ([], ["a"])


def test_long_words_and_long_queries(db, finder):
    long, many = "tomato" * 20, [f"w{number}" for number in range(200)]
    db.create("long").append(f"a {long} {'ü' * 5_000} {'ж' * 5_000} after")
    db.create("many").append(" ".join(many))
    assert found(finder, long) == found(finder, f"{long[:-3]}*") == found(finder, "after") == ["long"]
    assert found(finder, long[:-3]) == found(finder, f"{long}s", exact=True) == []
    assert found(finder, " ".join(many)) == found(finder, f'"{" ".join(many)}"') == ["many"]
    assert found(finder, " ".join([*many, "turnip"]), exact=True) == []
    assert found(finder, "ж" * 1_000) == []


def test_the_end_of_a_large_value_is_found(db, finder):
    # PostgreSQL's tsvector holds 1 MB, and positions up to 16,383.
    db.create("a").append(" ".join(["first", *(f"word{number}" for number in range(150_000)), "very last"]))
    assert found(finder, "first last") == found(finder, '"very last"') == found(finder, "word149999") == ["a"]
    assert found(finder, "turnip") == found(finder, '"last very"') == []


def test_only_exact_words_must_be_in_one_value(db, finder):
    db.create("entries").extend(["salt", "pepper"])
    db.create("pages").pages.update(a="salt", b="pepper")
    db.create("labels", labels={"a": "salt", "b": "pepper"})
    db.create("mixed", data={"a": "salt"}, labels={"b": "pepper"})
    db.create("one entry").append({"a": "salt", "b": [{"c": "pepper"}]})
    db.create("one data", data={"a": "salt", "b": "pepper"})
    assert found(finder, "salt pepper", exact=True) == ["one data", "one entry"]
    assert [hit.complete for hit in finder.search("salt pepper")] == [True] * 6


def test_a_phrase_does_not_run_from_one_string_into_the_next(db, finder):
    db.create("a").append(["sea salt", "pepper corn"])
    assert found(finder, '"salt pepper"') == []


def test_keys_names_and_bytes_are_not_text(db, finder):
    session = db.create("tomato", scope="tomato", data={"tomato": 1}, labels={"tomato": "x"}, parent="tomato")
    session.append({"tomato": True}, id="tomato", kind="tomato", branch="tomato")
    session.append(b"tomato")
    session.pages.update(tomato="x", raw=b"tomato")
    assert found(finder, "tomato") == found(finder, "true") == []


def test_what_was_said_is_found_but_not_ids_signatures_or_base64(db, finder):
    image = base64.b64encode(random.Random(0).randbytes(3_000)).decode()
    blocks = [
        {"type": "thinking", "thinking": "ponder", "signature": "c2lnbmF0dXJl"},
        {"type": "text", "text": "remark"},
        {"type": "tool_use", "id": "toolu_01abc", "name": "Bash", "input": {"command": "pytest"}},
        {"type": "tool_result", "tool_use_id": "toolu_01abc", "content": "printed"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": image}},
    ]
    uuid = "3548f20b-1111-4222-8333-444455556666"
    db.create("a").append({"type": "assistant", "uuid": uuid, "message": {"role": "assistant", "content": blocks}})
    db.create("b").append({"unknown shape": image})
    assert found(finder, "ponder remark pytest printed") == ["a"]
    for noise in ("c2lnbmF0dXJl", "toolu_01abc", "3548f20b", f"{image[:8]}*", "signature"):
        assert found(finder, noise) == [], noise
