"""What an export could not hold."""

from datetime import datetime

from sessiondb.formats.pi import wire


class Losses:
    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def note(self, what: str) -> None:
        """Of something that a session has one of."""
        self._counts[what] = 0

    def count(self, what: str) -> None:
        self._counts[what] = self._counts.get(what, 0) + 1

    def lines(self) -> list[str]:
        return [f"{what}: {count:,}" if count else what for what, count in self._counts.items()]

    def iso(self, moment: datetime) -> str:
        self._check_precision(moment)
        return wire.iso(moment)

    def millis(self, moment: datetime) -> int:
        self._check_precision(moment)
        if (millis := wire.millis(moment)) < 0:
            self.count("times before 1970 moved up to it")
        return max(millis, 0)

    def _check_precision(self, moment: datetime) -> None:
        if moment.microsecond % 1000:
            self.note("times are cut to the millisecond")
