"""pi's session files, versions 1 to 4. docs/tools/pi.md has the mapping."""

from sessiondb.tools.pi import mapping
from sessiondb.tools.pi.importer import home, reading
from sessiondb.transfer.importing.job import Format

FORMAT = Format(
    ".jsonl",
    r"\d{4}-\d\d-\d\dT[\d-]+Z_.+",
    lambda first: mapping.is_header(first) or mapping.is_title(first),  # even of a version that is then refused
    reading.load,
    late_header=True,
    other_names=r".+\.jsonl\.(?:reset|deleted)\..+",  # where some tools built on pi put a session aside
    homes=lambda: [home.sessions_folder()],
    other_folders=lambda names: ["node_modules"],  # the packages that pi installs
)
