"""`show`: one session in full."""

import json
from typing import Any

import click

from sessiondb import ClaimRecord
from sessiondb.cli import options, output, reading, stores, words
from sessiondb.cli.tables import say_table

_DAMAGED = "(damaged)"


@click.command()
@click.argument("id")
@options.one_scope
@options.as_json
@options.db
def show(id: str, scope: str, as_json: bool) -> None:
    """Show a session with its data and pages.

    A session whose owner has died is shown too, until it is pruned.
    """
    with stores.to_read(options.target()) as db, db.snapshot():
        reader, found = reading.Reader(db), reading.find(db, id, scope)
        session, pages, claim = reader.session(found), reader.pages(found), reader.claims(scope).get((scope, id))
    if as_json:
        output.say_json({**session, "claim": claim._asdict() if claim else None, "pages": pages})
    else:
        _say_session(session, claim)
        if pages:
            output.say()
            say_table(((p["name"], p["revision"], _value(p)) for p in pages), heading=("PAGE", "REVISION", "VALUE"))
    reader.finish()


def _say_session(session: dict[str, Any], claim: ClaimRecord | None) -> None:
    say_table(
        [
            *((field, session[field]) for field in ("id", "scope", "uid", "revision", "parent", "protocol")),
            ("owner", session["owner"] and session["owner"].pid),
            ("liveness", session["liveness"]),
            ("holder", words.holder(claim)),
            ("created", words.moment(session["created_at"])),
            ("updated", words.moment(session["updated_at"])),
            ("data", _DAMAGED if session["data"] is None else json.dumps(session["data"], ensure_ascii=False)),
        ]
    )


def _value(page: dict[str, Any]) -> str:
    if page["encoding"] is None:
        return _DAMAGED
    if isinstance(page["value"], bytes):
        return f"(binary, {words.size(len(page['value']))})"
    return json.dumps(page["value"], ensure_ascii=False)
