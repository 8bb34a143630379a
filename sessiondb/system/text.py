"""Turns the bytes of users' files into text: UTF-8, or the encoding that a byte order mark names."""

from collections.abc import Iterable, Iterator
from typing import Any

# Stands for bytes that are not text. JSON refuses it wherever it is, while it accepts U+FFFD inside a string.
BAD_BYTES = "\0"


def decode(content: bytes) -> str:
    """Raises `UnicodeDecodeError` if it is not all text."""
    return str(_decoder("strict").decode(content, final=True))


def decode_stream(chunks: Iterable[bytes]) -> Iterator[str]:
    """The text, in pieces. Bytes that are not text become `BAD_BYTES`, so they spoil only their own line."""
    # No standard error handler marks bad bytes in UTF-16 too, except as U+FFFD, which a sound file may also contain.
    # But "replace" and "ignore" differ only on the lines that have bad bytes.
    replacing, ignoring = _decoder("replace"), _decoder("ignore")

    def piece(chunk: bytes, final: bool = False) -> str:
        replaced: str = replacing.decode(chunk, final)
        if replaced == (ignored := ignoring.decode(chunk, final)):
            return replaced
        pairs = zip(replaced.split("\n"), ignored.split("\n"), strict=True)
        return "\n".join(line if line == other else line.replace("\ufffd", BAD_BYTES) for line, other in pairs)

    yield from map(piece, chunks)
    yield piece(b"", final=True)


def _decoder(errors: str) -> Any:
    import webencodings

    return webencodings.IncrementalDecoder("utf-8", errors)
