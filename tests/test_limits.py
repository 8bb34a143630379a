"""Input past a limit is refused with our error, in a process with too little memory and processor time to expand it."""

import re

import pytest

pytestmark = pytest.mark.linux_only("only Linux enforces RLIMIT_AS")

CAPPED = """
import resource
from pathlib import Path
from sessiondb import Policy, ProjectPolicy, formats
resource.setrlimit(resource.RLIMIT_AS, (320 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
folder, results = Path(args[0]), []
def refused(what, cause, action):
    try:
        said = f"returned {action()!r:.300}"
    except sessiondb.SessionDBError as error:
        said = f"{type(error).__name__}: {error}"
    results.append((what, cause, said))
def doubled(value, times):
    for _ in range(times):
        value = [value, value]
    return value
"""

VALUES = """
db = connect(policy=Policy(redact={"word": "lol"}) if args[1] == "policy" else None)
session, claim = db.create("a"), db.claim("b")
def edited(value, finish, part="data"):
    draft = db.draft()
    getattr(draft["a"], part)["x"] = value
    assert draft.dirty
    finish(draft)
ways = {
    "create": lambda value: db.create(data={"x": value}),
    "replace": lambda value: session.replace({"x": value}),
    "modify": lambda value: session.modify(lambda data: {"x": value}),
    "modify in place": lambda value: session.modify(lambda data: data.update(x=value)),
    "put": lambda value: session.pages.put("x", value),
    "setdefault": lambda value: session.pages.setdefault("x", value),
    "append": session.append,
    "extend": lambda value: session.extend(["fine", value]),
    "where": lambda value: db.list(where={"x": value}),
    "publish": lambda value: claim.publish({"x": value}),
    "add": lambda value: db.draft().add("c", {"x": value}),
    "prepare": lambda value: edited(value, lambda draft: draft.prepare()),
    "save": lambda value: edited(value, lambda draft: draft.save()),
    "save a page": lambda value: edited(value, lambda draft: draft.save(), "pages"),
}
ring, knot, keyed = [], {}, "lol"
ring += [ring, ring]
knot["again"] = (knot,)
for _ in range(100):
    keyed = {"a": keyed, "b": (keyed,)} if _ < 50 else [keyed]
values = {
    "a list in itself": ("contains itself", ring),
    "a dict in itself": ("contains itself", knot),
    "deep": ("200 levels", doubled(0, 100_000)),
    "laughs": ("64 MiB", doubled("lol", 100)),
    "laughs in dicts": ("64 MiB", keyed),
    "empty laughs": ("64 MiB", doubled([], 100)),
    "a shared string": ("64 MiB", ["lol" * 100_000] * 100_000),
    "a shared key": ("64 MiB", [{key: 0} for key in ["k" * 1_000_000] * 1000]),
    # These look small enough until they are written out.
    "escapes": ("64 MiB", doubled("\\0" * 900 + "😀", 16)),
    "floats": ("64 MiB", doubled([-1.2345678901234567e-100] * 200, 16)),
    "long": ("64 MiB", "x" * (64 * 2**20 + 1)),
    "digits": ("4,300 digits", 1 << 20_000_000),
}
before = db.stats()
for way, write in ways.items():
    for name, (cause, value) in values.items():
        refused(f"{way}: {name}", f"^InvalidInputError.*{cause}", lambda: write(value))
assert (db.stats(), db.get("a").revision) == (before, 1)
"""

NAMES = """
db = connect(policy=Policy(redact={"word": "lol"}) if args[1] == "policy" else None)
session, name = db.create("a"), "é" * 150 * 2**20  # there is no room for a copy
for number, (limit, use) in enumerate([
    (512, lambda: db.create(name)), (512, lambda: db.open(name, create=True)), (512, lambda: db.get(name)),
    (512, lambda: db.claim(name)), (512, lambda: db.delete(name)), (512, lambda: db.directory(name)),
    (512, lambda: db.create(parent=name)), (512, lambda: db.draft(ids=[name])), (512, lambda: db.draft().add(name)),
    (512, lambda: session.fork(name)), (512, lambda: session.append(1, id=name)),
    (512, lambda: session.append(1, branch=name)), (512, lambda: session.append(1, kind=name)),
    (512, lambda: session.set_branch(name, None)), (512, lambda: session.entry(name)),
    (1024, lambda: session.pages.put(name, 1)), (1024, lambda: session.pages.read(name)),
    (2000, lambda: db.create(scope=name)), (2000, lambda: db.list(scope=name)), (2000, lambda: db.draft(scope=name)),
]):
    refused(number, f"^InvalidInputError.*longer than {limit:,} bytes", use)
"""

FILES = """
db = connect()
def file(name, text, size=0):
    with open(folder / name, "wb") as out:
        out.write(text.encode())
        out.truncate(size or None)  # sparse, so it costs nothing
    return folder / name
def reported(cause, path, **options):
    refused(path.name, f"^returned .*{cause}", lambda: formats.import_files(db, path, **options).errors[0].cause)
pi = '{"type":"session","version":3,"id":"s","cwd":""}\\n'
dump = '{"format":"sessiondb-dump","version":1}\\n{"record":"family"}\\n'
reported("longer than 128 MiB", file("unknown.json", "😀", 2**32))
reported("longer than 128 MiB", file("pi.jsonl", pi, 2**32))
for format in ("chrome-agent", "dure", "lean-ctx"):
    reported("larger than 128 MiB", folder / "unknown.json", format=format)
file("s_snapshot.txt", "", 2**32)
reported("larger than 64 MiB", file("lean.json", '{"storage_schema":1,"view":{"id":"s"}}'))
reported("longer than 512", file("id.jsonl", pi.replace('"s"', '"%s"' % ("s" * 513))))
reported("longer than 2,000", file("scope.jsonl", pi.replace('""', '"%s"' % ("s" * 2001))))
reported("200 levels", file("deep.jsonl", pi + '{"x":%s}' % ("[" * 200 + "]" * 200)))
for cause, text, size in [("128 MiB", "", 2**32), ("too deeply", "[" * 10**6, 0), ("digits", "9" * 10**7, 0)]:
    refused(cause, f"^InvalidInputError.*{cause}", lambda: formats.restore(db, file("dump", dump + text, size)))
    if not size:
        reported(cause, file("other.json", text))
assert db.stats().sessions == 0
"""

POLICIES = r"""
db = connect(policy=ProjectPolicy())
(file := folder / ".sessiondb" / "policy.toml").parent.mkdir()
for cause, text, size in [
    ("1 MiB", "", 2**32),
    ("not valid TOML", "a = " + "[" * 10**6, 0),
    ("not valid TOML", "secrets = " + "9" * 10**5, 0),
    ("32 parts", "a." * 500_000 + "a = 1", 0),
    ("32 parts", "[" + "'a' . " * 150_000 + "a]", 0),
    ("32 parts", "x = {" + '"\\"".' * 150_000 + "a = 1}", 0),
    ("too large", "redact.a = '%s'" % (r"\pL" * 300_000), 0),
    ("too large", "redact.a = '%s'" % ("a{1000}b{1,1000}" * 60_000), 0),
]:
    file.write_text(text)
    os.truncate(file, size or len(text))
    refused(text[:20], f"^InvalidInputError.*{cause}", lambda: Policy.from_file(file))
    refused(text[:20], f"^RefusedError.*{cause}", lambda: db.create(scope=folder))

# Reaching these two limits as they are takes seconds.
sessiondb.policy.rules.BUDGET_SECONDS /= 100
sessiondb.policy.rules._MOST_INSTRUCTIONS //= 100
file.write_text("redact.quadratic = 'a(.*z)?'")
refused("budget", "^RefusedError.*budget", lambda: db.create(scope=folder, data={"x": "a" * 400_000}))
file.write_text("".join(f"redact.r{number} = '{number}(.{{10}}){{100}}'\n" for number in range(8000)))
refused("many rules", "^InvalidInputError.*too large", lambda: Policy.from_file(file))
assert db.stats().sessions == 0
"""


@pytest.mark.parametrize(("code", "policy"), [
    (VALUES, "none"), (VALUES, "policy"), (NAMES, "policy"), (FILES, "none"), (POLICIES, "none"),
], ids=["values", "values under a policy", "names", "files", "policy files"])  # fmt: skip
def test_input_past_a_limit_is_refused_under_a_memory_cap(db, crew, tmp_path, code, policy):
    results = crew.start(CAPPED + code + "say(results)", tmp_path, policy).hear()
    assert results
    assert [(what, said) for what, cause, said in results if not re.search(cause, said)] == []
