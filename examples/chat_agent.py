"""A terminal chat agent with sessiondb as its only store. Its model is scripted, so it needs no key.

    python examples/chat_agent.py [--continue | --resume]

Type a message, or: /rename TITLE, /pin, /unpin, /rewind, /fork, /image PATH, /task TEXT (for a subagent).
"""

import argparse
import contextlib
import os
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import sessiondb
from sessiondb import Session, Store

# A store of its own: this program prunes, and the default store may hold other programs' sessions of the same folder.
STORE = os.environ.get("CHAT_AGENT_DB") or Path.home() / ".chat-agent" / "chats.db"
CHATS = {"agent": "chat"}  # the label that tells these from subagents


def model(chat: Session) -> str:
    seen = [entry.data for entry in chat.entries()]
    images = sum(isinstance(item, bytes) for item in seen)
    return f"{seen[-1]['content'].upper()} (I see {len(seen) - images} messages and {images} images)"


def turn(chat: Session, text: str) -> str:
    asked = chat.append({"role": "user", "content": text})
    chat.refresh()  # anyone may label it, also while it is open
    if "title" not in chat.labels:
        chat.label({"title": asked.data.get("content", "")[:60]})  # as stored: no rule matches half a secret
    answer = model(chat)
    chat.append({"role": "assistant", "content": answer})
    return answer


def pick(db: Store, project: Path) -> Session | None:
    chats = {str(n): chat for n, chat in enumerate(db.list(scope=project, labels=CHATS, limit=20), 1)}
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
            with db.open(scope=chat.scope, parent=chat.id, labels={"agent": "subagent"}) as subagent:
                report = turn(subagent, task)
            chat.append({"role": "tool", "content": report})
            print("Subagent:", report)
        case word, _, _ if word.startswith("/"):
            print(__doc__.splitlines()[-1])
        case _:
            print(turn(chat, line))
    return chat


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--continue", dest="latest", action="store_true", help="this folder's latest chat")
    parser.add_argument("--resume", action="store_true", help="choose one of this folder's chats")
    options, project = parser.parse_args(), Path.cwd()
    with sessiondb.connect(STORE) as db:
        old = db.latest(scope=project, labels=CHATS) if options.latest else None
        old = pick(db, project) if options.resume else old
        chat = db.open(old.id, scope=project) if old else db.open(scope=project, labels=CHATS)
        # Neither limit removes a pinned session, or one that is open, as this now is.
        db.prune(scope=project, older_than=timedelta(days=30), max_bytes=500_000_000)
        print(f"Chat {chat.id}, with {chat.count()} messages.", flush=True)
        for line in filter(None, map(str.strip, sys.stdin)):
            try:
                chat = obey(db, chat, line)
            except (OSError, sessiondb.InvalidInputError) as error:
                print(error, file=sys.stderr)
            sys.stdout.flush()


if __name__ == "__main__":
    try:
        with contextlib.suppress(KeyboardInterrupt):
            main()
    except sessiondb.SessionDBError as error:
        sys.exit(str(error))
