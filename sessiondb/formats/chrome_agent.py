"""chrome-agent's sessions.json: every browser is a session."""

from functools import partial
from typing import Any

from sessiondb.core.loading import Description, SessionLoader
from sessiondb.errors import InvalidInputError
from sessiondb.formats import fields, owners, text
from sessiondb.formats.report import Job


def recognises(document: dict[str, Any]) -> bool:
    # Other tools' settings have `browsers` too.
    browsers = document.get("browsers")
    return isinstance(browsers, dict) and (
        not browsers or any(isinstance(browser, dict) and "wsEndpoint" in browser for browser in browsers.values())
    )


def load(job: Job) -> None:
    document = fields.expect(text.document(job.file), dict, "the file's content")
    for name, browser in fields.required(document, "browsers", dict).items():
        try:
            job.add("", name, partial(_fill, job, name, browser))
        except InvalidInputError as error:
            job.fail(None, f"browser {job.quote(name)}: {error}")
    for name in fields.without(document, "browsers"):
        job.warn(None, f"field {job.quote(name)} belongs to no browser, and is left out")


def _fill(job: Job, name: str, given: object, session: SessionLoader) -> None:
    browser, written = fields.expect(given, dict, "its record"), job.modified_at()
    fields.required(browser, "wsEndpoint", str)
    pid = fields.optional(browser, "pid", int)
    owner = None if pid is None else owners.identify(job, name, pid, seen_at=written)
    session.describe(Description(fields.without(browser, "pid", "pages"), written, written, owner))
    for page_name, page in (fields.optional(browser, "pages", dict) or {}).items():
        what = f"page {job.quote(page_name)}"
        fields.expect(fields.expect(page, dict, what).get("targetId"), str, f"targetId of {what}")
        session.put_page(page_name, page, written)
