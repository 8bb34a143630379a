"""What the workers do. Each function takes a `Worker`; a call that fails ends it."""

import asyncio
import contextlib
import gc
import itertools
import os
import threading
import time
from datetime import timedelta
from typing import NamedTuple

from sessiondb import ANY, Liveness, Policy, ProcessId, Session, aio
from tests.support.aio import in_a_task_that_ends, in_the_task_with_id
from tests.torture.mixed import archiving
from tests.torture.mixed.journal import (
    IDLE,
    MOVING,
    SCRATCH,
    SECRET,
    UNIQUE,
    contents,
    contents_and_file,
    describe,
    key,
    leak,
    survey,
)
from tests.torture.mixed.worker import Failed, Undone, Worker

NAMES = [f"s{number}" for number in range(16)]
CLAIMED, LEASED = NAMES[:3], NAMES[3:5]
LEASE = 0.05  # so short that a stop, or the queue of writers, outlasts it
SERVER_LEASE = 30.0  # the default there
STRANGERS_CHANCE = 0.02  # seconds in which a caller could write inside another's transaction
PRUNES_HEAD_START = 0.005  # at most, in seconds: a pin lands before, while or after the prune judges
LEFT_BEHIND = 6  # moved sessions, from which the oldest is deleted
FULL = 25  # marks in a session, from which it is deleted
POLICY = Policy(redact={"key": SECRET})

# The calls that must each have succeeded for a run to count.
CALLS = {
    *("connect", "close", "create", "open", "claim", "publish", "release", "get", "list", "latest", "lease"),
    *("replace", "modify", "put", "update", "delete page", "append", "extend", "set_branch", "trim", "fork"),
    *("delete", "delete by name", "delete if_owner", "transaction", "snapshot", "survey", "draft", "save"),
    *("directory", "delete_directory", "prune", "prune idle", "backup", "check", "stats", "claims", "os.fork"),
    *("threads", "task extend", "task transaction", "task open", "task release", "cancelled"),
    *("abandon in a thread", "abandon in a task"),
    *("label", "pin", "unpin", "prune for room", "move", "move_scope", "inspect", "redact"),
    *("search", "follow", "task search", "task redact"),
    *("import", "read transcript", "search transcript", "redact transcript", "erase transcript"),
}


class Target(NamedTuple):
    session: Session
    under: str | None = None  # the call that claimed it

    def marked(self, *marks):
        return {"marks": {key(self.session): marks}, "under": self.under}


def value(w, mark):
    padding = "x" * w.random.choice((0, 0, 200, 6000))  # the last spans pages of the file
    return {"mark": mark, "leak": leak(mark), "padding": padding}


def with_mark(data, mark):
    return {**data, "marks": [*data.get("marks", ()), {"mark": mark, "leak": leak(mark)}]}


def returned(session):
    return {"session": describe(session)} if session else {}


def shared(w, id=None):
    id = id or w.random.choice(NAMES)
    found = w.call("get", lambda: w.db.get(id, scope="shared"), returned)
    return Target(found or w.call("create", lambda: w.db.create(id, scope="shared"), returned, creates=True))


@contextlib.contextmanager
def holding(w, op, take, lease=None, **intent):
    def report(held):
        return {"holds": [held.scope, held.id], **(returned(held) if isinstance(held, Session) else {})}

    held = w.call(op, take, report, lease=lease or (SERVER_LEASE if w.setup.on_server else None), **intent)
    under = w.last_id
    try:
        yield held, under
    finally:
        w.call("release", held.close if isinstance(held, Session) else held.release, releases=under)


def look(w, scope, id):
    """Returns the session, and its marks."""

    def read():
        with w.db.snapshot():
            session = w.db.get(id, scope=scope, dead=True)
            return session, [contents(session)] if session else []

    session, saw = w.call("snapshot", read, lambda result: {"saw": result[1]}, covers=[scope, id])
    if session is None:
        raise Failed
    return session, saw[0]["marks"]


# Writes to one session


def replace(w, to):
    data = with_mark(to.session.data, mark := w.mark())
    w.call("replace", lambda: to.session.replace(data), **to.marked(mark))


def modify(w, to):
    mark = w.mark()
    w.call("modify", lambda: to.session.modify(lambda data: with_mark(data, mark)), **to.marked(mark))


def update(w, to):
    pages = {mark: value(w, mark) for mark in (w.mark(), w.mark(), w.mark())}
    w.call("update", lambda: to.session.pages.update(pages), **to.marked(*pages))


def put(w, to):
    mark = w.mark()
    w.call("put", lambda: to.session.pages.put(mark, value(w, mark), if_revision=None), **to.marked(mark))


def append(w, to):
    mark, branch = w.mark(), w.mark()
    entry = w.call("append", lambda: to.session.append(value(w, mark)), **to.marked(mark))
    if w.random.random() < 0.3:
        w.call("set_branch", lambda: to.session.set_branch(branch, entry.id), **to.marked(branch))


def extend(w, to):
    marks = [w.mark() for _ in range(w.random.randint(2, 6))]
    w.call("extend", lambda: to.session.extend([value(w, mark) for mark in marks]), **to.marked(*marks))


def label(w, to):
    labels = {mark: leak(mark) for mark in (w.mark(), w.mark())}
    w.call("label", lambda: to.session.label(labels), labels=True, marks={key(to.session): list(labels)})


def erase(w, to):
    session, mark = to.session, SCRATCH + w.mark()
    erases = {key(session): [mark]}
    if w.random.random() < 0.5:
        w.call("put", lambda: session.pages.put(mark, value(w, mark)))
        w.call("delete page", lambda: session.pages.delete(mark), erases=erases)
    else:
        w.call("append", lambda: session.append(value(w, mark), branch="side", kind="scratch"))
        w.call("set_branch", lambda: session.set_branch("side", None))
        w.call("trim", session.trim, erases=erases)


def write(w, to):
    w.random.choice((replace, modify, update, put, append, extend, label, erase))(w, to)


def delete(w, to):
    return w.call("delete", to.session.delete, lambda done: {"done": done}, deletes=key(to.session), under=to.under)


# Operations


def write_unclaimed(w):
    write(w, shared(w))


def write_claimed(w):
    lease = w.random.choice((None, None, LEASE))
    id, wait = w.random.choice(LEASED if lease else CLAIMED), w.random.choice((0, 0.05))

    def take():
        return w.db.open(id, scope="shared", create=True, wait=wait, lease=lease)

    with holding(w, "lease" if lease else "open", take, lease) as (session, under):
        for _ in range(w.random.randint(1, 3)):
            write(w, Target(session, under))
        if len(look(w, "shared", id)[1]) >= FULL:
            delete(w, Target(session, under))


def transaction(w):
    one, other = (shared(w, id).session for id in w.random.sample(NAMES[3:], 2))
    page, entry, datum, undone = (w.mark() for _ in range(4))
    gives_up = w.random.random() < 0.2

    def work():
        with w.db.transaction():
            one.pages[page] = value(w, page)
            with contextlib.suppress(Undone), w.db.transaction():
                one.append(value(w, undone))  # in no journal, so it must be seen nowhere
                raise Undone
            other.append(value(w, entry))
            other.modify(lambda data: with_mark(data, datum))
            if gives_up:
                raise Undone

    w.call("transaction", work, marks={key(one): [page], key(other): [entry, datum]})


def draft(w):
    id, new = w.random.choice(NAMES[5:]), UNIQUE + w.mark()
    page, datum, new_page, new_datum = (w.mark() for _ in range(4))

    def load():
        with w.db.snapshot():
            return w.db.draft(scope="shared", ids=[id, new]), w.db.get(id, scope="shared")

    copy, session = w.call("draft", load)
    if session:
        copy[id].pages[page] = value(w, page)
        copy[id].data.update(with_mark(copy[id].data, datum))
        copy.add(new, with_mark({}, new_datum)).pages[new_page] = value(w, new_page)
        made = {"session": {"key": new, "name": ["shared", new], "owner": None}}
        w.call("save", copy.save, lambda _: made, marks={key(session): [page, datum], new: [new_page, new_datum]})


def fork(w):
    source, id = shared(w).session, UNIQUE + w.mark()
    with holding(w, "fork", lambda: source.fork(id), creates=True, source=key(source)) as (session, under):
        inherited = [mark for mark in look(w, "shared", id)[1] if not mark.startswith(SCRATCH)]
        # From here on it must keep them, whatever becomes of its source.
        w.call("inherit", lambda: None, fork=under, **Target(session, under).marked(*inherited))
        write(w, Target(session, under))


def retire(w):
    """Keeps the store small. A session is read as it is deleted, so that its end hides no lost write."""
    listed = w.call("list", lambda: w.db.list(scope="shared"))
    if not listed:
        return
    id = w.random.choice(listed).id
    session, marks = look(w, "shared", id)
    if id in NAMES and len(marks) < FULL and w.random.random() < 0.8:
        return
    if w.random.random() < 0.5:
        delete(w, Target(session))
        return

    def by_name():
        with w.db.transaction():
            now = w.db.get(id, scope="shared")
            saw = [contents(now)] if now else []
            return {"saw": saw, "done": bool(now) and now.uid == session.uid and w.db.delete(id, scope="shared")}

    w.call("delete by name", by_name, dict, deletes=key(session), covers=["shared", id])


def launch(w):
    """Numbers are used again as their owners die, so a prune that judged the old session meets the new one."""
    with holding(w, "claim", lambda: w.db.claim(scope="owned")) as (claim, under):
        data, me = {"owner": w.name}, os.getpid()
        session = w.call("publish", lambda: claim.publish(data, owner=me), returned, creates=True, under=under)
        w.owned.append(session)
        write(w, Target(session, under))


def tend(w):
    if not w.owned:
        launch(w)
    session = w.owned[0]
    look(w, session.scope, session.id)
    if w.random.random() < 0.4:
        del w.owned[0]
        name = {"id": session.id, "scope": session.scope, "if_owner": os.getpid()}
        w.call("delete if_owner", lambda: w.db.delete(**name), lambda done: {"done": done}, deletes=key(session))


def pruned(report):
    return {"pruned": report.sessions}


def prune(w):
    if w.random.random() < 0.2:
        w.call("save", w.call("draft", lambda: w.db.draft(scope="owned")).save)  # this prunes too
    else:
        w.call("prune", w.db.prune, pruned)


def prune_idle(w):
    """Around a session that must stay: it is claimed, or its owner lives, or it is fresh."""
    scope, id = w.random.choice(list(IDLE)), UNIQUE + w.mark()
    older_than, keep = timedelta(seconds=IDLE[scope]), w.random.randrange(2)
    with contextlib.ExitStack() as stack:
        if w.random.random() < 0.5:
            stack.enter_context(holding(w, "open", lambda: w.db.open(id, scope=scope, create=True), creates=True))
        else:
            owned = {"owner": os.getpid(), "data": {"owner": w.name}} if w.random.random() < 0.5 else {}
            w.call("create", lambda: w.db.create(id, scope=scope, **owned), returned, creates=True)
        w.call("prune idle", lambda: w.db.prune(scope=scope, older_than=older_than, keep_latest=keep), pruned)
        look(w, scope, id)


def prune_brief(w):
    """Takes all that it may, or nearly."""
    if w.random.random() < 0.5:
        w.call("prune idle", lambda: w.db.prune(scope="brief", older_than=timedelta(0), keep_latest=0), pruned)
    else:
        max_bytes = w.random.choice((0, 4))
        w.call("prune for room", lambda: w.db.prune(scope="brief", max_bytes=max_bytes, keep_latest=0), pruned)


def pin(w):
    """While a prune runs. Either the pin finds the session gone, or the session stays."""
    id = UNIQUE + w.mark()
    session = w.call("create", lambda: w.db.create(id, scope="brief"), returned, creates=True)
    with beside(w, prune_brief):
        time.sleep(w.random.uniform(0, PRUNES_HEAD_START))
        w.call("pin", lambda: session.label({"pinned": ""}), pins=id)
    prune_brief(w)
    look(w, "brief", id)
    w.call("unpin", lambda: session.label({"pinned": None}), unpins=id)


def redact(w):
    scope = w.random.choice(("shared", None))
    w.call("redact", lambda: w.db.redact(POLICY, scope=scope), lambda report: report._asdict(), redacts=[scope])


def search(w):
    """A word is found once it is acknowledged, and not once it is erased, whoever was killed while indexing."""
    id, mark = UNIQUE + w.mark(), SCRATCH + w.mark()
    word = f"needle{id.encode().hex()}z"

    def found():
        return [hit.id for hit in w.call("search", lambda: w.db.search(word))]

    with holding(w, "open", lambda: w.db.open(id, scope="shared", create=True), creates=True) as (session, _):
        w.call("put", lambda: session.pages.put(mark, {**value(w, mark), "padding": word}))
        assert found() == [id], "a search missed an acknowledged write"
        w.call("delete page", lambda: session.pages.delete(mark), erases={key(session): [mark]})
        assert found() == [], "a search found what had been erased"


def follow(w):
    """Beside its own writer and everyone else's. No main branch is rewound here, so each entry follows the last."""
    to = shared(w, w.random.choice(NAMES[5:]))
    with beside(w, lambda helper: (append(helper, to), extend(helper, to))):
        seen = w.call("follow", lambda: list(itertools.islice(to.session.follow(timeout=0.05), 2 * FULL)))
    assert [entry.parent for entry in seen] == [None, *(entry.id for entry in seen)][:-1], "a follower skipped"
    stored = w.call("follow", lambda: [entry.id for entry in to.session.entries()])
    assert [entry.id for entry in seen] == stored[: len(seen)], "a follower saw what was never committed"


def furnished(w, scope, id):
    """A new session with a file in its directory. The file comes first, so it is there as long as the session is."""
    data = {"file": w.mark()}
    (w.call("directory", lambda: w.db.directory(id, scope=scope)) / "file").write_text(data["file"])
    return w.call(
        "create", lambda: w.db.create(id, scope=scope, data=data, labels={"moves": ""}), returned, creates=True
    )


def inspect(w, scope, id):
    """As `look`, with the directory."""

    def read():
        with w.db.transaction(id=id, scope=scope):
            session = w.db.get(id, scope=scope)
            return session, [contents_and_file(w.db, session)] if session else []

    session, _ = w.call("inspect", read, lambda result: {"saw": result[1]}, covers=[scope, id])
    if session is None:
        raise Failed
    return session


def clear_away(w, scope, id):
    if delete(w, Target(inspect(w, scope, id))):
        w.call("delete_directory", lambda: w.db.delete_directory(id, scope=scope))


def move(w):
    """Two sessions change scope together, and then one goes on alone."""
    first, second, id = MOVING + w.mark(), MOVING + w.mark(), w.mark()
    one, other = furnished(w, first, "one"), furnished(w, first, "other")
    write(w, Target(one))
    moves = {key(session): [[first, session.id], [second, session.id]] for session in (one, other)}
    w.call("move_scope", lambda: w.db.move_scope(first, second), moves=moves)
    with contextlib.suppress(Failed):
        put(w, Target(one))
        raise AssertionError("a handle wrote to a session that had been moved")
    scope = w.random.choice((first, second))
    moves = {key(one): [[second, "one"], [scope, id]]}
    moved = w.call("move", lambda: w.db.move("one", scope=second, to_id=id, to_scope=scope), returned, moves=moves)
    write(w, Target(moved))
    clear_away(w, scope, id)
    clear_away(w, second, "other")


def visit(w):
    """Writes to a session that another is moving, and clears away one that a killed worker left."""
    listed = w.call("list", lambda: w.db.list(labels={"moves": ANY}))
    if listed:
        write(w, Target(listed[0]))
    if len(listed) > LEFT_BEHIND:
        clear_away(w, listed[-1].scope, listed[-1].id)


def directory(w):
    id, temporary = w.mark(), w.random.random() < 0.5
    path = w.call("directory", lambda: w.db.directory(id, scope="files", temporary=temporary))
    (path / "file").write_text(id)
    write_unclaimed(w)
    assert (path / "file").read_text() == id
    assert w.call("delete_directory", lambda: w.db.delete_directory(id, scope="files"))
    assert not path.exists()


def backup(w):
    if not w.setup.on_server:
        name = f"{w.mark()}.db"
        w.call("backup", lambda: w.db.backup(w.setup.folder / "backups" / name), backup=name)


def read_all(w):
    w.call("survey", lambda: survey(w.db), lambda saw: {"saw": saw})


def check(w):
    problems = w.call("check", w.db.check)
    assert not problems, problems


def glance(w):
    w.call("latest", lambda: w.db.latest(scope="shared"), returned)
    w.call("stats", w.db.stats)
    gc.collect()  # an interrupted call's handle may be in a cycle with its traceback
    me = ProcessId.current()
    leaked = [c for c in w.call("claims", w.db.claims) if c.holder == me and c.liveness is not Liveness.DEAD]
    if w.setup.on_server:  # there, a store that is closed while it cannot write leaves its claims to their leases
        leaked = [claim for claim in leaked if claim.claimed_at > w.connected_at]
    assert not leaked, f"claims outlived their handles: {leaked}"


def reconnect(w):
    old = w.db
    w.connect()
    w.call("close", old.close)


def fork_process(w):
    """The child tries its parent's claim, and then works on the store that it inherited. It may outlive the parent."""
    if w.is_child:
        return
    id, name = w.random.choice(CLAIMED), w.mark()

    def child(c):
        with contextlib.suppress(Failed):
            put(c, Target(session))
            raise AssertionError("a forked child wrote under its parent's claim")
        with contextlib.suppress(Failed):
            c.call("release", session.close)
        for _ in range(0 if in_use else 2):
            step(c)

    with holding(w, "open", lambda: w.db.open(id, scope="shared", create=True)) as (session, under):
        in_use = not w.setup.on_server and w.random.random() < 0.2
        with w.db.snapshot() if in_use else contextlib.nullcontext():
            if (pid := os.fork()) == 0:
                Worker(w.setup, name, w.progress, w.db).live(child)
        assert os.waitpid(pid, 0)[1] == 0, "a forked child crashed"
        w.call("os.fork", lambda: None)
        write(w, Target(session, under))


# Threads and tasks


@contextlib.contextmanager
def beside(w, *operations):
    """Runs each on a thread of its own, until the block ends."""
    threads = [threading.Thread(target=attempt, args=(operation, w.helper())) for operation in operations]
    for thread in threads:
        thread.start()
    try:
        yield threads
    finally:
        for thread in threads:
            thread.join()


def in_threads(w):
    writing = w.random.choices((write_unclaimed, write_claimed, transaction, draft, retire), k=3)
    other = w.random.choice((archiving.import_transcript, archiving.search_transcript, archiving.redact_transcript))
    with beside(w, *writing, other):
        write_unclaimed(w)  # where Ctrl-C can land, and must leave no lock that the others need
    w.call("threads", lambda: None)


def abandon_in_a_thread(w):
    """A generator's transaction outlives its thread. The next thread, which gets that ident, must not join it."""
    to, never = shared(w, w.random.choice(NAMES[5:])), value(w, w.mark())  # in no journal, so it must be seen nowhere

    def stream():
        with w.db.transaction():
            yield to.session.append(never)

    with contextlib.closing(stream()) as abandoned:
        with beside(w, lambda helper: helper.call("abandon in a thread", lambda: next(abandoned))):
            pass
        with beside(w, lambda helper: put(helper, to)) as [stranger]:
            stranger.join(STRANGERS_CHANCE)
            abandoned.close()


async def task_extend(w, db, session):
    marks = [w.mark(), w.mark()]
    await w.awaited("task extend", lambda: session.extend([value(w, m) for m in marks]), marks={key(session): marks})


async def task_transaction(w, db, session):
    page, entry = w.mark(), w.mark()

    async def work():
        async with db.transaction():
            await session.pages.put(page, value(w, page))
            await session.append(value(w, entry))

    await w.awaited("task transaction", work, marks={key(session): [page, entry]})


async def task_open(w, db, _):
    id, mark, lease = w.random.choice(CLAIMED), w.mark(), SERVER_LEASE if w.setup.on_server else None
    held = await w.awaited(
        "task open",
        lambda: db.open(id, scope="shared", create=True, wait=0.05),
        lambda session: {"holds": ["shared", id], **returned(session)},
        lease=lease,
    )
    under = w.last_id
    try:
        await w.awaited("task extend", lambda: held.extend([value(w, mark)]), **Target(held, under).marked(mark))
    finally:
        await w.awaited("task release", held.close, releases=under)


async def attempt_in_task(operation, w, *given):
    with contextlib.suppress(Failed):
        await operation(w, *given)


def in_tasks(w):
    """Half of them are cancelled: before they begin, while they wait, or in the middle of a write."""
    db, session = aio.Store(w.db), aio.Session(shared(w).session)

    async def main():
        tasks = []
        other = w.random.choice((archiving.task_search, archiving.task_redact))
        for operation in [*w.random.choices((task_extend, task_transaction, task_open), k=4), other]:
            helper = w.helper()
            tasks.append(asyncio.create_task(attempt_in_task(operation, helper, db, session)))
            if helper.random.random() < 0.5:
                helper.cancelled = True
                asyncio.get_running_loop().call_later(helper.random.choice((0, 0.001, 0.01)), tasks[-1].cancel)
        await asyncio.wait(tasks)
        return [task.result() for task in tasks if not task.cancelled()]

    asyncio.run(main())


def abandon_in_a_task(w):
    """As `abandon_in_a_thread`, where the next task gets the ended one's `id`."""
    id, db, never = w.random.choice(NAMES[5:]), aio.Store(w.db), value(w, w.mark())
    own, other = (aio.Session(shared(w, id).session) for _ in range(2))

    async def stream():
        async with db.transaction():
            yield await own.append(never)

    async def stranger(abandoned):
        async def close():
            await asyncio.sleep(STRANGERS_CHANCE)
            await abandoned.aclose()

        closing = asyncio.create_task(close())
        await attempt_in_task(task_extend, w.helper(), db, other)
        await closing

    async def main():
        async with contextlib.aclosing(stream()) as abandoned:
            ended = await in_a_task_that_ends(w.helper().awaited("abandon in a task", lambda: anext(abandoned)))
            await in_the_task_with_id(ended, lambda: stranger(abandoned))

    asyncio.run(main())


WEIGHTS = {
    write_unclaimed: 24,
    write_claimed: 14,
    retire: 20,
    transaction: 6,
    draft: 4,
    fork: 3,
    launch: 4,
    tend: 6,
    prune: 2,
    prune_idle: 3,
    pin: 4,
    move: 3,
    visit: 4,
    redact: 3,
    search: 3,
    follow: 3,
    archiving.import_transcript: 8,
    archiving.search_transcript: 3,
    archiving.redact_transcript: 1,
    archiving.erase_transcript: 3,
    directory: 2,
    glance: 3,
    reconnect: 2,
    fork_process: 2,
    in_threads: 3,
    in_tasks: 3,
    abandon_in_a_thread: 2,
    abandon_in_a_task: 2,
    backup: 1,
    read_all: 1,
    check: 1,
}


def attempt(operation, w):
    with contextlib.suppress(Failed):
        operation(w)


def step(w):
    attempt(w.random.choices(list(WEIGHTS), list(WEIGHTS.values()))[0], w)


def work(w):
    while w.db is None:
        with contextlib.suppress(Failed):
            w.connect()
    while not w.finishing:
        step(w)
    w.call("close", w.db.close)
