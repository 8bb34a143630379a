"""python benchmarks/transcripts.py FOLDER MEGABYTES: made-up agent transcripts, the same for the same seed.

They are in Claude Code's format, as FOLDER/projects/KEY/SESSION.jsonl and as the entries of FOLDER/state.db.

Words follow Zipf's law over 100,000 of them, and one in 200 is new. Prose, code and tool output are drawn afresh each
time: nothing is read or said twice, as it often is in real sessions. The sizes of values and sessions are log-normal.

Of the bytes, 42% are text that someone said or a tool printed, 33% Claude Code's second copy of it in `toolUseResult`,
5% base64, and the rest keys, ids and times. The median line has 1 KB and the median session 220 KB; the largest in the
first 100 MB have 310 KB and 5.7 MB.
"""

import base64
import itertools
import json
import random
import re
import sys
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import sessiondb

Line = dict[str, Any]

# What to search for. One session in RARITY has the rare word, and another has the rare phrase.
COMMONEST_WORD, RARE_WORD, RARE_PHRASE, RARITY = "the", "quokkaburrow", "not what we want", 200

WORDS, NEW_WORDS, PROJECTS, NAMES_PER_PROJECT, FILES_PER_PROJECT = 100_000, 0.005, 40, 5_000, 400

_COMMON = """the to a and of in is that it for this with not file be on we test as if error are from or an can at by
now let you will use but so have all code what function when new value should name type data which return then one need
no run there line path has add check set get want only first also was each string list call into do make change see
config user after before more because read here its any out up like same two other still just how already fix update
create result default method class module import request response server client state key index build version output
input message time case work failed passed missing found context connection content condition constant"""
_ONSETS = "b c d f g h j k l m n p r s t v w z bl br ch cl cr dr fl fr gr pl pr sh sl sp st th tr con re de in ex un"
_CODAS = "b ck d g l ll m n nd ng nt p r rt s ss st t x"
_CODE = (
    "def {0}({1}, {2}):",
    "    {0} = {1}.{2}({w}, {n})",
    "    if {0} is None or len({1}) > {n}:",
    '        raise ValueError("{w} {x} {y}")',
    "    return {0}({1})",
    "    for {w} in self.{0}:",
    "    # {w} {x} {y} {z} {0}",
    "export const {0} = async ({w}: {1}) => {{",
    "  const {{ {0}, {w} }} = await {1}({2});",
    '  expect({0}.{w}).toEqual("{x} {y}");',
    'import {{ {0} }} from "./{w}";',
    "}}",
    "",
)
_OUTPUT = (
    "{path}:{n}:    {0} = {1}({w})",
    "{path}::test_{w}_{x} PASSED",
    '  File "{path}", line {n}, in {0}',
    "-rw-r--r-- 1 dev dev {big} Aug {n} {path}",
    "{hex:07x} {w} {x} {y} {z}",
    "[{big}] INFO {0}: {w} {x} {y} in {n}ms",
    "error: {w} {x} '{0}' {y} {z}",
    "{path}",
)


class Transcript(NamedTuple):
    cwd: str
    id: str
    lines: list[Line]


class Project(NamedTuple):
    cwd: str
    names: list[str]  # the commoner ones many times over, as are the files
    files: list[str]


def by_zipf(ranked: list[str], size: int) -> list[str]:
    """About `size` items, each as often as Zipf's law has it. Drawing from these is far quicker than using weights."""
    share = size / sum(1 / rank for rank in range(1, len(ranked) + 1))
    return [item for rank, item in enumerate(ranked, 1) for _ in range(max(1, round(share / rank)))]


class Author:
    """Makes up text."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        codas = _CODAS.split() + [""] * 20
        self.syllables = list(map("".join, itertools.product(_ONSETS.split(), "aeiou", codas)))
        ranked = dict.fromkeys(_COMMON.split())
        while len(ranked) < WORDS:  # the commoner words are the shorter
            ranked[self.new_word(self.random.choice((1, 2) if len(ranked) < 5_000 else (2, 2, 3)))] = None
        self.vocabulary = by_zipf(list(ranked), 2_000_000)
        self.words = itertools.chain.from_iterable(iter(self.draw_words, None))
        self.projects = [self.new_project() for _ in range(PROJECTS)]

    def new_word(self, syllables: int = 3) -> str:
        return "".join(self.random.choices(self.syllables, k=syllables))

    def draw_words(self) -> list[str]:
        words = self.random.choices(self.vocabulary, k=10_000)
        for place in self.random.sample(range(len(words)), int(len(words) * NEW_WORDS)):
            words[place] = self.new_word()
        return words

    def take(self, count: int) -> list[str]:
        return list(itertools.islice(self.words, count))

    def new_name(self) -> str:
        first, *rest = self.take(self.random.choice((1, 2, 2, 3, 3, 4)))
        return "_".join([first, *rest]) if self.random.random() < 0.5 else first + "".join(map(str.title, rest))

    def new_project(self) -> Project:
        names = [self.new_name() for _ in range(NAMES_PER_PROJECT)]
        folders, endings = self.take(20), ("py", "py", "ts", "tsx", "md", "json")
        files = [
            f"src/{self.random.choice(folders)}/{self.new_name()}.{self.random.choice(endings)}"
            for _ in range(FILES_PER_PROJECT)
        ]
        return Project(f"/home/dev/{self.new_word(2)}", by_zipf(names, 50_000), by_zipf(files, 4_000))

    def size(self, median: int, sigma: float, most: int) -> int:
        return min(most, 1 + int(median * self.random.lognormvariate(0, sigma)))

    def base64(self, size: int) -> str:
        return base64.b64encode(self.random.randbytes(size)).decode()

    def id(self, prefix: str) -> str:
        return f"{prefix}_01{re.sub('[+/]', 'x', self.base64(18))[:22]}"

    def uuid(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def prose(self, project: Project, median_words: int) -> str:
        sentences, left = [], self.size(median_words, 1.1, 3_000)
        while left > 0:
            words = self.take(min(left, self.random.randint(5, 25)))
            left -= len(words)
            if self.random.random() < 0.4:
                name = self.random.choice(project.names if self.random.random() < 0.7 else project.files)
                words.insert(self.random.randint(1, len(words)), f"`{name}`")
            words[0] = words[0].title()
            sentences.append(" ".join(words) + self.random.choice((". ", ". ", ". ", "? ", ".\n\n", " — ")))
        return "".join(sentences).rstrip()

    def rows(self, project: Project, templates: tuple[str, ...], median: int) -> list[str]:
        count, choices, bits = self.size(median, 1.3, 1_500), self.random.choices, self.random.getrandbits
        columns = choices(templates, k=count), choices(project.files, k=count)
        names, words = [iter(choices(project.names, k=3 * count))] * 3, [self.words] * 4
        return [
            template.format(a, b, c, w=w, x=x, y=y, z=z, path=path, n=bits(9) >> bits(2), big=bits(17), hex=bits(28))
            for template, path, a, b, c, w, x, y, z in zip(*columns, *names, *words, strict=False)
        ]


class Conversation:
    """Makes up the lines of one session."""

    def __init__(self, author: Author, number: int) -> None:
        self.author, self.random, self.id = author, author.random, author.uuid()
        self.project = author.projects[int(PROJECTS * self.random.random() ** 2)]
        self.time = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=number)
        self.lines: list[Line] = []

    def add(self, role: str, content: object, message: Line | None = None, **more: object) -> None:
        self.time += timedelta(milliseconds=self.random.randrange(20_000))
        line = {
            "parentUuid": self.lines[-1]["uuid"] if self.lines else None,
            "isSidechain": False,
            "type": role,
            "uuid": self.author.uuid(),
            "timestamp": self.time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "userType": "external",
            "cwd": self.project.cwd,
            "sessionId": self.id,
            "version": "2.1.220",
            "gitBranch": "main",
            "message": {"role": role, "content": content, **(message or {})},
        }
        self.lines.append(line | more)

    def prompt(self, ending: str = "") -> None:
        text = self.author.prose(self.project, 20) + ending
        if self.random.random() < 0.01:
            data = self.author.base64(self.author.size(60_000, 0.8, 1_000_000))
            image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
            self.add("user", [{"type": "text", "text": text}, image])
        else:
            self.add("user", text)

    def reply(self, *blocks: Line) -> None:
        """Each block is a line of its own."""
        if self.random.random() < 0.3:
            thought = self.author.prose(self.project, 60)
            signature = self.author.base64(150 + len(thought) // 2)
            blocks = ({"type": "thinking", "thinking": thought, "signature": signature}, *blocks)
        counts = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
        usage = {name: self.random.randrange(20_000) for name in counts}
        message = {"model": "claude-sonnet-4-5", "id": self.author.id("msg"), "type": "message", "usage": usage}
        request = self.author.id("req")
        for block in blocks:
            self.add("assistant", [block], message, requestId=request)

    def text(self, median_words: int) -> Line:
        return {"type": "text", "text": self.author.prose(self.project, median_words)}

    def tool(self) -> tuple[str, Line, str, Line]:
        """Its name, its input, what it printed, and the record in which Claude Code has that again."""
        author, project, kind = self.author, self.project, self.random.random()
        path = f"{project.cwd}/{self.random.choice(project.files)}"
        if kind < 0.3:
            rows = author.rows(project, _CODE, 70)
            numbered = "\n".join(f"{number}\t{row}" for number, row in enumerate(rows, 1))
            return "Read", {"file_path": path}, numbered, {"file": {"filePath": path, "content": "\n".join(rows)}}
        if kind < 0.55:
            old, new = ("\n".join(author.rows(project, _CODE, median)) for median in (5, 9))
            given = {"file_path": path, "old_string": old, "new_string": new}
            return "Edit", given, f"The file {path} has been updated.", {"oldString": old, "newString": new}
        command = f"{self.random.choice(('pytest -q', 'grep -rn', 'git log', 'ls -l'))} {author.new_name()} {path}"
        printed = "\n".join(author.rows(project, _OUTPUT, 10))
        given = {"command": command, "description": " ".join(author.take(5))}
        return "Bash", given, printed, {"stdout": printed, "stderr": "", "interrupted": False}

    def turn(self, ending: str = "") -> None:
        self.prompt(ending)
        for _ in range(self.author.size(4, 1.0, 100) - 1):
            (name, given, printed, record), call = self.tool(), self.author.id("toolu")
            remark = [self.text(15)] if self.random.random() < 0.5 else []
            self.reply(*remark, {"type": "tool_use", "id": call, "name": name, "input": given})
            self.add("user", [{"tool_use_id": call, "type": "tool_result", "content": printed}], toolUseResult=record)
        self.reply(self.text(90))


def transcripts(seed: int = 0) -> Iterator[Transcript]:
    """Sessions without end."""
    author = Author(seed)
    for number in itertools.count():
        conversation, turns = Conversation(author, number), author.size(4, 1.2, 300)
        rare = {1: f" Try {RARE_WORD}.", 2: f" That is {RARE_PHRASE}."}.get(number % RARITY, "")
        chosen = author.random.randrange(turns)
        for turn in range(turns):
            conversation.turn(rare if turn == chosen else "")
        yield Transcript(conversation.project.cwd, conversation.id, conversation.lines)


def write(folder: Path, megabytes: float, *, seed: int = 0, store: bool = True) -> None:
    """Writes sessions until their files come to that size. A smaller size gives the first of the same sessions."""
    left = megabytes * 1e6
    with sessiondb.connect(folder / "state.db" if store else ":memory:", durability="normal", auto_prune=False) as db:
        for cwd, id, lines in transcripts(seed):
            file = folder / "projects" / re.sub(r"\W", "-", cwd) / f"{id}.jsonl"
            file.parent.mkdir(parents=True, exist_ok=True)
            text = "".join(json.dumps(line, ensure_ascii=False, separators=(",", ":")) + "\n" for line in lines)
            left -= file.write_bytes(text.encode())
            if store:
                db.create(id, scope=cwd).extend(lines)
            if left <= 0:
                return


if __name__ == "__main__":
    write(Path(sys.argv[1]), float(sys.argv[2]))
