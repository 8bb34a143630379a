"""Every public operation at a size and at ten times it, which may take fifteen times the processor.

A job is either one call on a store of that size, or as many calls as the size, on such a store.
"""

# mypy: disable-error-code="func-returns-value"

import asyncio
import gc
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

from measuring import MESSAGE, Row, report

import sessiondb
from sessiondb import Policy, ProjectPolicy, Session, aio, formats

SIZE, LIMIT, TRIES = 200, 15, 2


class World:
    """A fresh copy of a store with `size` of everything: sessions, numbers, pages, entries, rewinds and forks."""

    def __init__(self, folder: Path, template: Path, size: int, stack: ExitStack) -> None:
        self.folder, self.stack, self.ids = folder, stack, [str(number) for number in range(1, size + 1)]
        self.path = Path(shutil.copy(template, folder / "state.db"))
        self.db = self.connect("state.db")
        self.chat, self.forked = self.get("chat", ""), self.get("forked", "")

    def connect(self, name: str, policy: ProjectPolicy | None = None) -> sessiondb.Store:
        db = sessiondb.connect(self.folder / name, durability="normal", auto_prune=False, policy=policy)
        return self.stack.enter_context(db)

    def get(self, id: str, scope: str = "many") -> Session:
        session = self.db.get(id, scope=scope)
        assert session is not None
        return session


def fill(path: Path, size: int) -> None:
    with sessiondb.connect(path, durability="normal") as db, db.transaction():
        chat, forked = db.create("chat"), db.create("forked")
        for id in map(str, range(1, size + 1)):
            db.create(id, scope="many", data={"id": id}, labels={"user": id}, parent="chat").append(MESSAGE)
            chat.pages[id] = MESSAGE
            chat.append({"role": "user", "content": f"word{id} and more"}, id=id)
            chat.append(MESSAGE, id=f"rewound-{id}")
            chat.set_branch("main", id)
            with forked.fork() as fork:
                fork.append(MESSAGE, id=id)
            forked.append(MESSAGE, id=id)


Job = Callable[[], object]
Case = Callable[[World], Job]  # prepares, which is not timed


def once(call: Callable[[World], object]) -> Case:
    return lambda w: lambda: call(w)


def each(call: Callable[[World, str], object]) -> Case:
    return lambda w: lambda: [call(w, id) for id in w.ids]


def after(prepare: Case, case: Case) -> Case:
    return lambda w: (prepare(w)(), case(w))[1]


def publish(w: World, _: str) -> None:
    with w.db.claim(scope="many") as claim:
        claim.session() or claim.publish(owner=sessiondb.ProcessId.current())


def drop_a_rule(w: World) -> None:
    w.db.redact(sessiondb.Policy(secrets=True), scope="empty")
    formats.drop_rule(w.db, formats.standing_rules(w.db)[0].name)


def in_blocks(w: World, id: str) -> None:
    with w.chat.mutation(), w.db.transaction():
        w.chat.append(id)
    with w.db.snapshot():
        w.chat.refresh()


def page_through(w: World) -> None:
    page = w.db.list(limit=10)
    while page:
        page = w.db.list(limit=10, after=page[-1])


def in_a_draft(call: Callable[[sessiondb.Draft, str], object], *, edited: bool = False) -> Case:
    def prepare(w: World) -> Job:
        draft = w.db.draft(scope="many")
        for id in w.ids if edited else ():
            edit(draft, id)
        return lambda: ([call(draft, id) for id in w.ids], draft.prepare().admit().commit(), draft.close())

    return prepare


def edit(draft: sessiondb.Draft, id: str) -> None:
    with draft.edit():
        draft[id].data["edited"] = True


def beside_a_snapshot(w: World) -> Job:
    code = "import sessiondb, sys\nwith (db := sessiondb.connect(sys.argv[1])).snapshot(): print(db.stats()); input()"
    reader = subprocess.Popen([sys.executable, "-uc", code, w.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    w.stack.callback(reader.communicate, b"\n")
    assert reader.stdout and reader.stdout.readline()
    return lambda: [w.chat.append(MESSAGE) for _ in w.ids * 5]


def in_projects(w: World) -> Job:
    db, sessions = w.connect("projects.db", ProjectPolicy(base=Policy(secrets=True))), []
    for id in w.ids[::4]:
        (w.folder / id / ".sessiondb").mkdir(parents=True)
        (w.folder / id / ".sessiondb" / "policy.toml").write_text(f"[redact]\ncustomer = 'C{id}-[0-9]+'\n")
        sessions.append(db.create(scope=w.folder / id))
    return lambda: [session.append(MESSAGE) for session in sessions * 4]


async def in_tasks(w: World) -> None:
    chat = aio.Session(w.chat)
    await asyncio.gather(*(chat.append(id) for id in w.ids))


dump = once(lambda w: formats.dump(w.db, w.folder / "dump.jsonl"))
export = once(lambda w: formats.export_session(w.db, "chat", w.folder / "chat.jsonl", format="pi"))
branch = each(lambda w, id: (w.chat.set_branch(id, "1"), w.chat.append(id, branch=id)))
directory = each(lambda w, id: w.db.directory(id, scope="many"))

CASES: dict[str, Case] = {
    "`create`": each(lambda w, id: w.db.create(scope="many")),
    "`open`": each(lambda w, id: w.db.open(id, scope="many").close()),
    "`get`": each(World.get),
    "`list`, all": once(lambda w: (w.db.list(), w.db.list(where={"id": "1"}), w.db.list(parent="chat"))),
    "`list`, in pages": once(page_through),
    "`latest`, by label": each(lambda w, id: w.db.latest(labels={"user": id})),
    "`scopes`": each(lambda w, id: w.db.scopes()),
    "`search`, building the index": once(lambda w: (w.db.search("word1"), w.chat.search("more"))),
    "`search`, for one fork's entry": after(
        once(lambda w: (w.db.list(parent="forked")[-1].append("needle"), w.db.search("other"))),
        once(lambda w: w.db.search("needle")),
    ),
    "`usage`": once(lambda w: (w.db.usage(by="session"), w.chat.usage())),
    "`move`": each(lambda w, id: w.db.move(id, scope="many", to_id=f"moved-{id}")),
    "`move_scope`": once(lambda w: w.db.move_scope("many", "other")),
    "`delete`": each(lambda w, id: w.db.delete(id, scope="many")),
    "`delete`, of forks": once(lambda w: [fork.delete() for fork in w.db.list(parent="forked")]),
    "`claim` of the next number, `publish`": each(publish),
    "`claims`": after(each(lambda w, id: w.stack.enter_context(w.db.claim(id))), once(lambda w: w.db.claims())),
    "`transaction`, `snapshot`, `mutation`, `refresh`": each(in_blocks),
    "`directory`": directory,
    "`delete_directory`": after(directory, each(lambda w, id: w.db.delete_directory(id, scope="many"))),
    "`prune`, by age": once(lambda w: w.db.prune(older_than=timedelta(0))),
    "`prune`, for room": once(lambda w: w.db.prune(max_bytes=1)),
    "`redact`": once(lambda w: w.db.redact(Policy(redact={"x": "x{200}"}))),
    "`backup`, `stats`": once(lambda w: (w.db.backup(w.folder / "backup.db"), w.db.stats())),
    "`check`": once(lambda w: w.db.check()),
    "`update`, `replace`, `modify`": each(
        lambda w, id: (w.chat.update({"a": id}), w.chat.replace({}), w.chat.modify(lambda data: {"b": id}))
    ),
    "`label`, `set_protocol`": each(lambda w, id: (w.chat.label({"a": id}), w.chat.set_protocol(int(id)))),
    "`size`": once(lambda w: (w.chat.size(), w.forked.size())),
    "`append`, `extend`, `count`": each(lambda w, id: (w.chat.append(id), w.chat.extend([id]), w.chat.count())),
    "`append`, beside a snapshot": beside_a_snapshot,
    "`append`, in many projects": in_projects,
    "`append`, from tasks": once(lambda w: asyncio.run(in_tasks(w))),
    "`append`, again with `exist_ok`": each(lambda w, id: w.chat.append(id, id=f"new-{int(id) // 2}", exist_ok=True)),
    "`entries`, all": once(lambda w: (list(w.chat.entries()), list(w.chat.entries(None)))),
    "`entries`, the last": each(lambda w, id: list(w.chat.entries(last=5))),
    "`messages`": once(lambda w: list(w.chat.messages())),
    "`follow`, from the start": once(lambda w: list(w.chat.follow(timeout=0))),
    "`wait`": each(lambda w, id: w.chat.wait(0)),
    "`entry`, among rewinds": each(lambda w, id: (w.chat.entry(id), w.chat.entry(f"rewound-{id}"))),
    "`entry`, among forks": each(lambda w, id: w.forked.entry(id)),
    "`set_branch`, making branches": branch,
    "`branches`, `delete_branch`": after(branch, once(lambda w: list(map(w.chat.delete_branch, w.chat.branches())))),
    "`tail`, `pop`": each(lambda w, _: (w.chat.tail(5), w.chat.pop())),
    "`trim`": once(lambda w: w.chat.trim()),
    "`fork`": each(lambda w, id: w.forked.fork().close()),
    "Pages: `put`, `read`, `delete`": each(
        lambda w, id: (w.chat.pages.put(id, 1), w.chat.pages.read(id), w.chat.pages.delete(id))
    ),
    "Pages: `setdefault`, `pop`": each(lambda w, id: (w.chat.pages.setdefault(id), w.chat.pages.pop(id))),
    "Pages: `popitem`": each(lambda w, id: w.chat.pages.popitem()),
    "Pages: `scan`, `names`, `items`, `values`": once(
        lambda w: [list(found) for p in [w.chat.pages] for found in (p.scan(), p.names(), p.items(), p.values())]
    ),
    "Pages: `update`, `clear`": once(lambda w: (w.chat.pages.update(dict.fromkeys(w.ids)), w.chat.pages.clear())),
    "Draft: loading, `clear`, `save`": once(lambda w: ((d := w.db.draft(scope="many")).clear(), d.save())),
    "Draft: `add`": in_a_draft(lambda draft, id: draft.add(f"new-{id}")),
    "Draft: `edit`": in_a_draft(edit),
    "Draft: `reload`": in_a_draft(sessiondb.Draft.reload, edited=True),
    "`dump`": dump,
    "`restore`": after(dump, once(lambda w: formats.restore(w.connect("new.db"), w.folder / "dump.jsonl"))),
    "`export_session`": export,
    "`import_files`": after(export, once(lambda w: formats.import_files(w.connect("new.db"), w.folder / "chat.jsonl"))),
    "`standing_rules`, `drop_rule`": once(drop_a_rule),
    "`recover`": once(lambda w: (w.db.close(), formats.recover(w.path, w.folder / "new.db"))),
}


def seconds(case: Case, folder: Path, size: int) -> float:
    if not (template := folder / f"{size}.db").exists():
        fill(template, size)
    (place := folder / "work").mkdir()
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, place)
        job = case(World(place, template, size, stack))
        gc.collect()
        start = time.process_time()
        job()
        return time.process_time() - start


def measure(folder: Path, names: Iterable[str]) -> Iterator[Row]:
    for name in names:
        small, large = (min(seconds(CASES[name], folder, size) for _ in range(TRIES)) for size in (SIZE, 10 * SIZE))
        yield Row(
            name, f"{small * 1e3:,.1f} ms", f"{large * 1e3:,.0f} ms", f"{large / small:.1f}x", large <= LIMIT * small
        )


if __name__ == "__main__":
    chosen = [name for name in CASES if any(word in name for word in sys.argv[1:] or [""])]
    sys.exit(report([(lambda folder: measure(folder, chosen), ("Job", f"{SIZE:,}", f"{10 * SIZE:,}", "Ratio"))]))
