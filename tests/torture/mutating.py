"""Changes a file's values, types, keys and lines, as well as its bytes: few changed bytes get past a JSON parser."""

import contextlib
import copy
import json
import tomllib

NUMBERS = [
    0, 1, 2, 3, 4, -1, 2**31, 2**32, 2**53 - 1, 2**53, 2**53 + 1, 2**63 - 1, 2**63, -(2**63), 2**64, 10**400,
    -(10**400), 0.5, -0.0, 1.0, 4.0, 1e308, 253370764799999, 253370764800000, -62135596800001,
]  # fmt: skip
TEXTS = [
    "", " ", "\0", "\ud83d", "\ude00", "\ud83d\ude00", "😀", "\u2028", "\r\n", "/", "..", "a/b", "%ff", "%00", "\\",
    "'", "x" * 512, "x" * 513, "é" * 513, "x" * 2001, "main", "root", "line-1", "sessiondb", "sessiondb-1", "AP8=", "=",
    "/pi/records/0000000000000001", "pi.session.name", "pi.lane.config/main", "pi.entry.label/ask",
    "0001-01-01T00:00:00Z", "0001-01-01T00:00:00+23:59", "9998-12-31T23:59:59.999999Z", "9999-12-31T23:59:59-23:59",
    "1969-12-31T23:59:59.9999Z", "2026-02-30T00:00:00Z", "2026-01-01 00:00", "2026-W01-1T00:00 UTC+1",
    "redact me", "withhold me", "refuse me", "[REDACTED:r]",
]  # fmt: skip
PATTERN_PARTS = [
    ".", "*", "+", "?", "|", "(", ")", "^", "$", r"\b", r"\B", r"\A", r"\z", r"\C", r"\Q", r"\E", r"\pL", r"\d+", r"\1",
    "(?i)", "(?s)", "(?m)", "(?U)", "(?P<n>e)", "(?=e)", "{2}", "{0}", "{1001}", "[^a]", "[[:alpha:]]", r"\x{d83d}",
    r"\x{110000}", r"\xff", r"\[", "REDACTED", "e", "é", "😀",
]  # fmt: skip
# What no encoder would write.
RAW = ["NaN", "-Infinity", "inf", "1e999", "9" * 4301, "0x" + "f" * 4000, "1979-05-27", "07:32:00", '"\\ud83d\\uDE00"']
RAW += ["[" * levels + "]" * levels for levels in (196, 197, 198, 199, 200, 201, 2000)]
BYTES = [b"\0", b"\xff", b"\xef\xbb\xbf", b"\xed\xa0\xbd", b"\r", b"\n", b'"', b"\\", b"{", b"]", b",", b"."]
ENCODINGS = ["utf-16", "utf-8-sig", "utf-16-be", "utf-32", "latin-1"]


class Mutator:
    """`seeds` also supply the keys and values that are grafted into other files."""

    def __init__(self, seeds, toml):
        self.toml = toml
        self.fields = {}
        for seed in seeds:
            for holder, key in places(self.parse(seed)):
                if isinstance(key, str):
                    self.fields.setdefault(key, []).append(holder[key])
        self.keys = list(self.fields)
        self.lines = [line for seed in seeds for line in seed.splitlines(keepends=True)]

    def mutate(self, content, rng):
        for _ in range(rng.choice((1, 1, 1, 2, 4))):
            change = rng.choices((self.change_structure, self.change_lines, change_bytes), (8, 1, 1))[0]
            content = change(content, rng)
        return content

    def parse(self, content):
        """The file's documents. A line that is none stays bytes."""
        with contextlib.suppress(ValueError, RecursionError):
            return [tomllib.loads(content.decode()) if self.toml else json.loads(content)]
        return [content] if self.toml else [parse_line(line) for line in content.splitlines()]

    def change_structure(self, content, rng):
        documents = self.parse(content)
        if not (found := places(documents)):
            return change_bytes(content, rng)
        # The shallow places, which come first, are those that a parser looks at.
        holder, key = found[int(rng.random() ** 2 * len(found))]
        with contextlib.suppress(
            RecursionError, ValueError, TypeError
        ):  # an earlier change left what cannot be written
            self.change_place(holder, key, found, rng)
            text = b"".join(self.written(document) + b"\n" for document in documents)
            return text.replace(b'"<raw>"', rng.choice(RAW).encode())
        return content

    def change_place(self, holder, key, found, rng):
        old, other_key = holder[key], rng.choice(self.keys)
        match rng.randrange(10):
            case 0:
                del holder[key]
            case 1 if isinstance(holder, dict):
                holder[rng.choice((other_key, rng.choice(TEXTS)))] = holder.pop(key)
            case 2 if isinstance(holder, dict):
                holder[other_key] = copy.deepcopy(rng.choice(self.fields[other_key]))
            case 3:  # makes references that repeat, dangle or go round
                kin = [other[name] for other, name in found if type(other[name]) is type(old)]
                holder[key] = copy.deepcopy(rng.choice(kin))
            case 4:
                holder[key] = copy.deepcopy(rng.choice(self.fields.get(key, self.fields[other_key])))
            case 5:
                holder[key] = rng.choice((None, True, False, [], {}, [old], {other_key: old}, "<raw>", "<raw>"))
            case 6:
                holder[key] = rng.choice(NUMBERS + TEXTS)
            case _:
                holder[key] = self.similar(old, rng)

    def similar(self, old, rng):
        if isinstance(old, int):
            return rng.choice((old + 1, old - 1, rng.choice(NUMBERS)))
        if not isinstance(old, str):
            return rng.choice(NUMBERS + TEXTS)
        part, at = rng.choice(PATTERN_PARTS if self.toml else TEXTS), rng.randint(0, len(old))
        return rng.choice((part, old[:at] + part, old[:at] + part + old[at:]))

    def written(self, document):
        if isinstance(document, bytes):
            return document
        if not (self.toml and isinstance(document, dict)):
            return json.dumps(document).encode()
        return "\n".join(toml_pairs(document)).encode(errors="backslashreplace")

    def change_lines(self, content, rng):
        lines = content.splitlines(keepends=True) or [b""]
        at = rng.randrange(len(lines))
        match rng.randrange(5):
            case 0:
                del lines[at]
            case 1:
                del lines[at:]
            case 2:
                lines.insert(at, rng.choice(lines))
            case 3:
                lines.insert(at, lines.pop(rng.randrange(len(lines))))
            case 4:
                lines.insert(at, rng.choice(self.lines))
        return b"".join(lines)


def change_bytes(content, rng):
    at = rng.randint(0, len(content))
    match rng.randrange(5):
        case 0:
            return content[:at]
        case 1:
            return content.decode(errors="replace").encode(rng.choice(ENCODINGS), "replace")
        case 2:
            return content[:at] + rng.randbytes(1) + content[at + 1 :]
    return content[:at] + rng.choice(BYTES) + content[at:]


def parse_line(line):
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return line


def places(documents):
    """Every (container, key or index), the shallowest first."""
    found, containers = [], [documents]
    for holder in containers:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            if not isinstance(holder[key], bytes):
                found.append((holder, key))
            if isinstance(holder[key], dict | list):
                containers.append(holder[key])
    return found


def toml_pairs(table):
    return [f"{toml_value(key)} = {toml_value(value)}" for key, value in table.items()]


def toml_value(value):
    if isinstance(value, dict):
        return "{" + ", ".join(toml_pairs(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)
