"""Reads a Claude Code session: each transcript is a branch, each of its lines an entry, and each tool result a page."""

import os
from collections import Counter

from sessiondb import values
from sessiondb.core.labelling import TOOL
from sessiondb.core.ledger import mark
from sessiondb.errors import InvalidInputError
from sessiondb.messages.parts import SUMMARY, Title
from sessiondb.tools.claude_code.importer.files import SessionFiles, session_of, sidecar
from sessiondb.tools.claude_code.importer.forks import Ancestry, uuid_of
from sessiondb.tools.claude_code.importer.naming import Facts, prompt_in, summaries_in
from sessiondb.tools.claude_code.importer.recognising import require_transcript
from sessiondb.tools.claude_code.lines import entry_id
from sessiondb.tools.claude_code.view import ClaudeCodeView
from sessiondb.transfer.importing.job import Job, stamp
from sessiondb.transfer.importing.overview import Overview
from sessiondb.transfer.importing.parsing import read_object, time_or_none
from sessiondb.transfer.importing.titles import set_label
from sessiondb.transfer.importing.transcripts import MAIN, Record, TranscriptWriter, first_records
from sessiondb.transfer.landing.intake import Intake
from sessiondb.transfer.landing.matching import Given

_METADATA = "agent_metadata"  # the type of the line in which the SDK keeps a subagent's .meta.json


def load(job: Job) -> None:
    session = session_of(job)
    job.mark_read(paths := session.paths)
    if written := {branch: path for branch, path in session.transcripts.items() if os.path.getsize(path)}:
        job.file = next(iter(written.values()))
        ancestry = Ancestry(job.file)
        source = job.transcript("claude-code", paths, root=ancestry.root, ancestors=ancestry.sessions)
        if session.results or session.others:
            source = source._replace(stamp=f"{source.stamp} {stamp(session.results.values(), session.others)}")
        if count := len(_summaries_beside(job, session)):  # a new one may be of this session
            source = source._replace(stamp=f"{source.stamp} {stamp([], count)}")
        files = session._replace(transcripts=written)
        job.add(session.project_key, session.id, lambda intake: _Reader(job, files, ancestry, intake).read(), source)


def _summaries_beside(job: Job, session: SessionFiles) -> dict[int, tuple[str, str]]:
    main = session.transcripts.get(MAIN)
    return job.once(summaries_in, os.path.dirname(main)) if main else {}


class _Reader:
    """Reads what has changed of one session's files."""

    def __init__(self, job: Job, session: SessionFiles, ancestry: Ancestry, intake: Intake) -> None:
        first = (record for path in session.transcripts.values() for record in first_records(path))
        require_transcript(first, session.id)
        times = (time_or_none(record.get("timestamp")) for record in first_records(job.file))
        self._job, self._session, self._intake, self._lines = job, session, intake, intake.lines
        self._writer, self._facts = TranscriptWriter(job, intake, next(filter(None, times), None)), Facts(intake)
        self._ancestry = ancestry
        self._overview = Overview(job, intake)
        self._naming: list[ClaudeCodeView] = []  # the views of the branches that may give the title
        # The SDK's mirror has a subagent's metadata wherever it arrived.
        self._lines.is_note = lambda entry: isinstance(entry, dict) and entry.get("type") == _METADATA

    def read(self) -> None:
        intake, facts, session = self._intake, self._facts, self._session
        facts.is_partial = MAIN not in session.transcripts and "title" in intake.ledger.notes
        for branch, path in session.transcripts.items():
            self._read_transcript(branch, path)
        for name, path in session.results.items():
            self._writer.keep_result(name, path)
        if session.others and session.others != intake.ledger.notes.get("others"):
            self._job.warn(None, f"files in the session's folder that are not imported: {session.others:,}")
        intake.ledger.notes["others"] = session.others
        self._writer.describe()
        self._set_title_and_aside()
        facts.set_directory(self._job)
        set_label(self._job, intake, TOOL, "claude-code")

    def _set_title_and_aside(self) -> None:
        overview, ledger, stored = self._overview, self._intake.ledger, self._intake.stored
        if self._facts.is_partial:
            overview.keep_title()
        for view in self._naming:
            overview.offer(view.title)
        own = {mark(leaf): summary for view in self._naming for leaf, summary in view.summaries.items()}
        beside, file = _summaries_beside(self._job, self._session), os.path.basename(self._job.file)
        for line, key in zip(ledger.marks, ledger.keys, strict=True) if own or beside else ():
            summary = own.get(line) or (line in beside and beside[line][1] != file and beside[line][0])
            if summary and (key < 0 or stored.sees(key)):
                overview.offer(Title(SUMMARY, summary))
        overview.set_labels()

    def _read_transcript(self, branch: str, path: str) -> None:
        writer, lines, facts, overview = self._writer, self._lines, self._facts, self._overview
        sidecars = [sidecar(path)] if branch != MAIN and os.path.isfile(sidecar(path)) else []
        new, old = writer.bookmark(branch, path, *sidecars)
        if old and old.stamp == new.stamp:
            facts.is_partial |= branch == MAIN
            overview.miss()
            return
        versions: Counter[str] = Counter()
        anchor, since = mark(f"{self._session.id} {branch}"), 0  # a line with no uuid goes by the last that had one
        if is_resumed := bool(old and len(old.state) == 3 and writer.resume(branch, path, old)):
            anchor, since, versions[""] = old.state if old else ()
            facts.is_partial |= branch == MAIN
            overview.miss()
        else:
            lines.start(branch)
        tells_facts, is_stored = branch == MAIN or MAIN not in self._session.transcripts, self._intake.stored.row
        overview.add(view := ClaudeCodeView())
        self._naming += [view] if tells_facts else []
        seen: set[int] = set()
        for line, record in writer.records(path):
            prompt = prompt_in(record) if tells_facts else None
            if prompt or branch != MAIN or not facts.prompt:  # the lines that quote a prompt are read with it
                writer.may_resume_at(branch, line, anchor, since, versions[""])
            if uuid := uuid_of(record):
                anchor, since = (own := mark(uuid)), 0
                while (
                    is_resumed
                    and lines.is_past_head(branch)
                    and lines.has_id(entry_id(branch, uuid, versions[uuid] + 1))
                ):
                    versions[uuid] += 1
            else:
                own = mark(f"{anchor} {(since := since + 1)}")
            versions[uuid] += 1
            alias = mark(original) if "forkedFrom" in record and (original := self._ancestry.original(record)) else 0
            id = entry_id(branch, uuid, versions[uuid])
            given = Given(record, writer.time_of(record), own, id, line.text.strip(), alias)
            if uuid and is_stored:  # the integration leaves out a line that it has
                given = given._replace(is_repeat=hash(line.text) in seen)
                seen.add(hash(line.text))
            has_it = writer.append(branch, given if uuid else facts.guarded(given), line)
            if not has_it:
                overview.miss()
            elif overview.see(view, record):
                writer.count_as_activity()
            elif not uuid:  # an earlier release took these for titles
                overview.may_have_been(record.get("lastPrompt"), record.get("summary"))
            if tells_facts:
                facts.note(record, prompt, is_erased=not has_it)
        if sidecars and (metadata := self._metadata(sidecars[0])):
            id = entry_id(branch, "", versions[""] + 1)
            lines.end_with(branch, Given(metadata, writer.time_of(metadata), mark(f"{branch} {_METADATA}"), id))
        writer.keep(branch, new)

    def _metadata(self, path: str) -> Record | None:
        try:
            values.encode(metadata := read_object(path) | {"type": _METADATA}, "it")
        except InvalidInputError as error:
            self._writer.leave_out_file(path, str(error))
            return None
        return metadata
