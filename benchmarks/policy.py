"""What `Policy(secrets=True)` costs. Prints Markdown tables, and exits with 1 if a target is missed.

Clean text is one value of about 1 MB. A write is a whole `pages.put` at "normal"; the policy alone is the step that it
adds to that. A new process times its own steps, of which making the policy imports RE2 and compiles the patterns.
"""

import base64
import json
import random
import statistics
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Literal

from measuring import Row, Trial, keeping_compiled, quartiles, report, spread, take_turns

import sessiondb
from sessiondb import Policy, Session
from sessiondb.policy.review import Review

LEAST_MEGABYTES_A_SECOND, MOST_SLOWDOWN = 50, 1.5
TEXT_BYTES, MESSAGE_BYTES = 1_000_000, 256
TEXT_SAMPLES, APPEND_SAMPLES, PROCESSES = 15, 500, 9

POLICY = Policy(secrets=True)
PROSE = "\n".join(topics.values())
WORDS = [word for word in PROSE.split() if word.isascii() and word.isalpha()]
RANDOM = random.Random(0)


# Clean text


def size(value: object) -> int:
    """As it is stored."""
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


def filled(text: str) -> str:
    raw = text.encode()
    return (raw * (TEXT_BYTES // len(raw) + 1))[:TEXT_BYTES].decode(errors="ignore")


def sentence(length: int) -> str:
    start = RANDOM.randrange(len(WORDS) - length)
    return " ".join(WORDS[start : start + length])[:length]


def message(length: int) -> dict[str, object]:
    """Of `length` bytes as JSON, with an id and a text that no other has."""
    block = {"type": "text", "text": ""}
    whole: dict[str, object] = {
        "id": f"msg_{RANDOM.randbytes(8).hex()}",
        "role": RANDOM.choice(["user", "assistant"]),
        "content": [block],
        "timestamp": RANDOM.randrange(10**12, 2 * 10**12),
    }
    block["text"] = sentence(length - size(whole))
    return whole


def clean_values() -> Iterator[tuple[str, object]]:
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    alphabets = ["абвгдежзиклмнопрстуя", "日本語の文章を書く会話記録", "aeiounrstéèüñç", "🙂🚀✅"]
    foreign = ("".join(RANDOM.choices(RANDOM.choice(alphabets), k=RANDOM.randint(2, 9))) for _ in range(50_000))
    yield "Prose", filled(PROSE)
    yield "Source code", filled("".join(module.read_text("utf-8") for module in modules))
    yield "Non-ASCII", filled(" ".join(foreign))
    yield "Base64", base64.b64encode(RANDOM.randbytes(TEXT_BYTES * 3 // 4)).decode()
    for length in (MESSAGE_BYTES, MESSAGE_BYTES // 2):
        yield f"Chat log of {length}-byte messages", [message(length) for _ in range(TEXT_BYTES // length)]


def admit(value: object) -> Trial:
    def action() -> None:
        _, decisions = Review(POLICY._in_force("")).value(value, "data")
        assert not decisions

    return Trial(action)


def put(session: Session, value: object) -> Trial:
    return Trial(lambda: session.pages.put("page", value), lambda: session.pages.delete("page"))


def by_text(folder: Path) -> Iterator[Row]:
    with connect(folder / "plain.db", None) as one, connect(folder / "guarded.db", POLICY) as other:
        plain, guarded = one.open(), other.open()
        for case, value in clean_values():
            megabytes = size(value) / 1e6
            times = take_turns([put(plain, value), put(guarded, value), admit(value)], TEXT_SAMPLES, 2)
            rates = [[megabytes / each for each in seconds] for seconds in times]
            without, with_it, alone = (quartiles(rate, "MB/s") for rate in rates)
            yield Row(case, without, with_it, alone, statistics.median(rates[2]) >= LEAST_MEGABYTES_A_SECOND)


# Appends


def append(session: Session, messages: list[dict[str, object]]) -> Trial:
    remaining = iter(messages)
    return Trial(lambda: session.append(next(remaining)))


def by_append(folder: Path) -> Iterator[Row]:
    warm_up = APPEND_SAMPLES // 10
    for durability in ("full", "normal"):
        messages = [message(MESSAGE_BYTES) for _ in range(warm_up + APPEND_SAMPLES)]
        with (
            connect(folder / f"plain-{durability}.db", None, durability) as one,
            connect(folder / f"guarded-{durability}.db", POLICY, durability) as other,
        ):
            trials = [append(one.open(), messages), append(other.open(), messages)]
            plain, guarded = take_turns(trials, APPEND_SAMPLES, warm_up)
        ratio = statistics.median(guarded) / statistics.median(plain)
        yield Row(f'`"{durability}"`', spread(plain), spread(guarded), f"{ratio:.2f}x", ratio <= MOST_SLOWDOWN)


# A new process

STEPS = {
    "`import sessiondb`": "import sessiondb",
    "Making the policy": "policy = sessiondb.Policy(secrets=True) if sys.argv[2] == 'secrets' else None",
    "Connecting, and the first append": (
        "db = sessiondb.connect(sys.argv[1], policy=policy, durability='normal', auto_prune=False); "
        f"db.open('chat').append({message(MESSAGE_BYTES)!r})"
    ),
}


def time_steps(path: Path, policy: str) -> list[float]:
    """In milliseconds."""
    timed = (f"t = time.perf_counter(); {step}; print((time.perf_counter() - t) * 1e3)" for step in STEPS.values())
    program = "\n".join(["import sys, time", *timed, "db.close()"])
    printed = subprocess.check_output([sys.executable, "-c", program, path, policy], env=keeping_compiled(path.parent))
    return list(map(float, printed.split()))


def by_process(folder: Path) -> Iterator[Row]:
    with connect(path := folder / "state.db", None) as db:
        db.create("chat")
    time_steps(path, "secrets")  # to warm up
    runs = [(time_steps(path, "none"), time_steps(path, "secrets")) for _ in range(PROCESSES)]
    for index, case in enumerate(STEPS):
        plain, guarded = ([run[side][index] for run in runs] for side in (0, 1))
        added = round(statistics.median(guarded) - statistics.median(plain))
        yield Row(case, quartiles(plain, "ms"), quartiles(guarded, "ms"), f"{added} ms", None)


# The report


def connect(path: Path, policy: Policy | None, durability: Literal["full", "normal"] = "normal") -> sessiondb.Store:
    return sessiondb.connect(path, policy=policy, durability=durability, auto_prune=False)


PARTS = (
    (by_text, ("Clean text", "Write, no policy", "Write, `secrets=True`", "The policy alone")),
    (by_append, (f"Append of {MESSAGE_BYTES} bytes", "No policy", "`secrets=True`", "Ratio")),
    (by_process, ("A new process", "No policy", "`secrets=True`", "Added")),
)

if __name__ == "__main__":
    sys.exit(report(PARTS))
