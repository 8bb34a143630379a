"""chrome-agent's sessions.json: every browser is a session."""

import os
from functools import partial
from typing import Any

from sessiondb.errors import InvalidInputError
from sessiondb.transfer.importing import parsing
from sessiondb.transfer.importing.job import Format, Job
from sessiondb.transfer.importing.parsing import expect, optional, required, without
from sessiondb.transfer.landing.intake import Intake
from sessiondb.transfer.landing.sources import Source
from sessiondb.transfer.loading import Description


def _recognises(document: dict[str, Any]) -> bool:
    # Other tools' settings have `browsers` too.
    browsers = document.get("browsers")
    return isinstance(browsers, dict) and (
        not browsers or any(isinstance(browser, dict) and "wsEndpoint" in browser for browser in browsers.values())
    )


def _load(job: Job) -> None:
    document = parsing.document(job.file)
    is_named_so = os.path.basename(job.file).lower() == "sessions.json"
    if is_named_so and not (isinstance(document, dict) and "browsers" in document):
        return  # other tools have a file of that name too
    expect(document, dict, "the file's content")
    for name, browser in required(document, "browsers", dict).items():
        try:
            process = name, isinstance(browser, dict) and browser.get("pid")  # a name is used again
            job.add(job.scope, name, partial(_fill, job, name, browser), Source("chrome-agent", process))
        except InvalidInputError as error:
            job.fail(None, f"browser {job.quote(name)}: {error}")
    for name in without(document, "browsers"):
        job.warn(None, f"field {job.quote(name)} belongs to no browser, and is left out")


def _fill(job: Job, name: str, given: object, session: Intake) -> None:
    browser, written = expect(given, dict, "its record"), job.modified_at()
    required(browser, "wsEndpoint", str)
    pid = optional(browser, "pid", int)
    owner = None if pid is None else job.owner(name, pid, seen_at=written)
    session.describe(Description(without(browser, "pid", "pages"), written, written, owner))
    for page_name, page in (optional(browser, "pages", dict) or {}).items():
        what = f"page {job.quote(page_name)}"
        expect(expect(page, dict, what).get("targetId"), str, f"targetId of {what}")
        session.put_page(page_name, page, written)


def _profiles(names: list[str]) -> list[str]:
    """It keeps whole browser profiles beside its file."""
    return ["browsers"] if "sessions.json" in names else []


FORMAT = Format(".json", "sessions", _recognises, _load, other_folders=_profiles)
