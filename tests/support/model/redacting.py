"""Redaction, by the one policy that the model knows."""

from sessiondb import Policy, RedactReport
from tests.support.model.world import unique

SECRET, REPLACEMENT = "sk-1", "[REDACTED:key]"
POLICY = Policy(redact={"key": SECRET})


def redact(store, scope, dry_run):
    rows, report = store.state.rows, RedactReport([], [])
    in_scope = {name: row for name, row in rows.items() if scope in (None, name[0])}
    leaking = {row.family for row in in_scope.values() if is_rewritable(all_values(row))}
    claimed = {row.family for name, row in rows.items() if store.standing(name)}
    # A fork in another scope shares these, and so is changed too.
    appends = {
        row.history.appends[id]
        for row in in_scope.values()
        for id, entry in row.history.entries.items()
        if is_rewritable(entry.data)
    }
    for name, row in sorted(rows.items()):
        if name in in_scope and (row.family in leaking & claimed or SECRET in repr(redacted(all_values(row)))):
            report.skipped.append(name)
        has_own = name in in_scope and is_rewritable(own_values(row))
        shared = [id for id, number in row.history.appends.items() if number in appends]
        if row.family not in claimed and (has_own or shared):
            report.changed.append(name)
            if not dry_run:
                rewrite(store.world, row, has_own, shared)
    return report


def rewrite(world, row, has_own, entry_ids):
    row.revision += 1
    world.wrote(row, activity=False)
    for id in entry_ids:
        row.history.entries[id] = row.history.entries[id]._replace(data=redacted(row.history.entries[id].data))
    if has_own:
        row.labels = redacted(row.labels)
        if is_rewritable(row.data):
            row.data, row.last_data_write = redacted(row.data), unique()
        for page in row.pages.values():
            if is_rewritable(page.value):
                row.pages[page.name] = page._replace(value=redacted(page.value), revision=row.revision)


def own_values(row):
    return [row.data, row.labels, {name: page.value for name, page in row.pages.items()}]


def all_values(row):
    return [own_values(row), {id: entry.data for id, entry in row.history.entries.items()}]


def is_rewritable(value):
    return redacted(value) != value


def redacted(value):
    """Keys and bytes stay as they are."""
    match value:
        case str():
            return value.replace(SECRET, REPLACEMENT)
        case list():
            return [redacted(item) for item in value]
        case dict():
            return {key: redacted(item) for key, item in value.items()}
    return value
