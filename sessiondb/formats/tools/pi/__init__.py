"""pi's session files, versions 1 to 4. docs/tools/pi.md has the mapping."""

from functools import partial

from sessiondb.formats.importing.job import Format
from sessiondb.formats.tools.pi import home, layout, reading
from sessiondb.formats.tools.pi.writing import export, v3_records, v4_records

FORMAT = Format(
    ".jsonl",
    r"\d{4}-\d\d-\d\dT[\d-]+Z_.+",
    lambda first: layout.is_header(first) or layout.is_title(first),  # even of a version that is then refused
    reading.load,
    late_header=True,
    other_names=r".+\.jsonl\.(?:reset|deleted)\..+",  # where some tools built on pi put a session aside
    homes=lambda: [home.sessions_folder()],
    other_folders=lambda names: ["node_modules"],  # the packages that pi installs
    exporters={"pi": partial(export, v3_records), "pi-v4": partial(export, v4_records)},
)
