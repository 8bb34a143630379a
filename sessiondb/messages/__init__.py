"""The common shapes of a message: plain, pi's, the model APIs' and the frameworks'. Search and the command share it.

`read` gives each of them one form. Nothing here imports a framework, or raises on any JSON value or on bytes.
"""

from sessiondb.messages.parts import Kind, Message, Part
from sessiondb.messages.shapes import read
from sessiondb.messages.text import prompt, texts, uncoloured

VERSION = 4  # change it with what `texts` gives, so that search indexes are made again

__all__ = ["VERSION", "Kind", "Message", "Part", "prompt", "read", "texts", "uncoloured"]
