"""What the tools' adapters share. Like them, it is built on the public API alone."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs_extra(extra: str, *packages: str) -> Iterator[None]:
    """Turn a failed import of one of the top-level `packages` into an error that names the extra."""
    try:
        yield
    except ImportError as error:
        if (error.name or "").partition(".")[0] not in packages:
            raise
        raise ImportError(
            f"this integration needs sessiondb's {extra!r} extra, and {error.name} is missing or too old; "
            f"install sessiondb again from where you got it, with [{extra}]",
            name=error.name,
        ) from error
