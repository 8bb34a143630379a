"""A terminal chat agent with sessiondb as its only store. Its model is scripted, so it needs no key.

    python examples/chat_agent.py [--continue | --resume]

Type a message, or: /rename TITLE, /pin, /unpin, /rewind, /fork, /image PATH, /task TEXT (for a subagent).
"""

import argparse
import contextlib
import itertools
import os
import re
import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import sessiondb
from sessiondb import Session, Store

# A store of its own: this program prunes, and the default store may hold other programs' sessions of the same folder.
STORE = os.environ.get("CHAT_AGENT_DB") or Path.home() / ".chat-agent" / "chats.db"
CHATS = {"agent": "chat"}  # the label of this program's chats


def model(chat: Session, branch: str) -> Iterator[str]:
    """Streams a reply, a word at a time."""
    seen = [entry.data for entry in chat.entries(branch)]
    images = sum(isinstance(item, bytes) for item in seen)
    reply = f"{seen[-1]['content'].upper()} (I see {len(seen) - images} messages and {images} images)"
    yield from re.findall(r"\s*\S+", reply)


def turn(db: Store, chat: Session, text: str) -> None:
    asked = chat.append({"role": "user", "content": text})
    chat.refresh()  # anyone may label it, also while it is open
    if "title" not in chat.labels:
        chat.label({"title": asked.data.get("content", "")[:60]})  # as stored: no rule matches half a secret
    # An entry cannot grow, so the pieces wait in pages. Each is stored before it is shown, and so survives a kill.
    for number, piece in enumerate(model(chat, "main")):
        chat.pages[f"reply/{number:09}"] = piece
        print(piece, end="", flush=True)
    finish_reply(db, chat, interrupted=False)
    print()


def finish_reply(db: Store, chat: Session, *, interrupted: bool) -> None:
    """Turns the pieces of a reply, if there are any, into one message."""
    with db.transaction():  # so that a kill leaves the pieces or the message, never both
        if pieces := list(chat.pages.scan("reply/")):
            text = "".join(piece.value for piece in pieces)
            chat.append({"role": "assistant", "content": text + (" [interrupted]" if interrupted else "")})
            for piece in pieces:
                del chat.pages[piece.name]


def delegate(chat: Session, task: str) -> str:
    """A subagent has a branch, so it sees only its own messages, and is claimed, forked and pruned with its chat."""
    branch = f"subagents/{len(chat.branches().keys() - {'main'}) + 1}"
    chat.append({"role": "user", "content": task}, branch=branch)
    report = "".join(model(chat, branch))
    chat.append({"role": "assistant", "content": report}, branch=branch)
    chat.append({"role": "tool", "content": report})
    return report


def resumable(db: Store, project: Path) -> Iterator[Session]:
    """The last written first. Starting and leaving at once makes an empty chat, which nobody wants back."""
    return (chat for chat in db.list(scope=project, labels=CHATS) if chat.count())


def pick(db: Store, project: Path) -> Session | None:
    chats = {str(n): chat for n, chat in enumerate(itertools.islice(resumable(db, project), 20), 1)}
    for number, chat in chats.items():
        minutes = (datetime.now(UTC) - chat.updated_at) // timedelta(minutes=1)
        title, pin = chat.labels.get("title", ""), " (pinned)" if "pinned" in chat.labels else ""
        print(f"{number}. {title!r}{pin}, {chat.count()} messages, {minutes} minutes ago")
    print("Which? Anything else starts a new one.", flush=True)
    return chats.get(sys.stdin.readline().strip())


def obey(db: Store, chat: Session, line: str) -> Session:
    """Returns the session to go on with."""
    match line.partition(" "):
        case "/rename", _, title:
            chat.label({"title": title})
        case "/pin", _, "":
            chat.label({"pinned": ""})
        case "/unpin", _, "":
            chat.label({"pinned": None})
        case "/rewind", _, "":  # to before the last question
            newest_first = chat.entries(kind="message", reverse=True)
            if question := next((entry for entry in newest_first if entry.data["role"] == "user"), None):
                chat.set_branch("main", question.parent)
        case "/fork", _, "":
            fork = chat.fork(labels={"title": f"Fork of {chat.labels.get('title', '')}"[:60]})
            chat.close()
            return fork
        case "/image", _, path:  # an entry, which forks share; a page would be copied
            chat.append(Path(path).read_bytes(), kind="image")
        case "/task", _, task:
            print("Subagent:", delegate(chat, task))
        case word, _, _ if word.startswith("/"):
            print(__doc__.splitlines()[-1])
        case _:
            turn(db, chat, line)
    return chat


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--continue", dest="latest", action="store_true", help="this folder's latest chat")
    parser.add_argument("--resume", action="store_true", help="choose one of this folder's chats")
    options, project = parser.parse_args(), Path.cwd()
    with sessiondb.connect(STORE) as db:
        old = next(resumable(db, project), None) if options.latest else None
        old = pick(db, project) if options.resume else old
        chat = db.open(old.id, scope=project) if old else db.open(scope=project, labels=CHATS)
        finish_reply(db, chat, interrupted=True)
        # Neither limit removes a pinned session, or one that is open, as this now is.
        db.prune(scope=project, older_than=timedelta(days=30), max_bytes=500_000_000)
        print(f"Chat {chat.id}, with {chat.count()} messages.", flush=True)
        for line in filter(None, map(str.strip, sys.stdin)):
            try:
                chat = obey(db, chat, line)
            except (OSError, sessiondb.InvalidInputError) as error:
                print(error, file=sys.stderr)
                finish_reply(db, chat, interrupted=True)
            sys.stdout.flush()


if __name__ == "__main__":
    try:
        with contextlib.suppress(KeyboardInterrupt):
            main()
    except sessiondb.SessionDBError as error:
        sys.exit(str(error))
