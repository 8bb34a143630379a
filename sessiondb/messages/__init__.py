"""The common shapes of a message: plain, pi's, OpenAI's, Anthropic's and LangGraph's. Search and the command share it.

`read` gives each of them one form. Nothing here imports a framework, or raises on any JSON value or on bytes.
"""

from sessiondb.messages.parts import Kind, Message, Part
from sessiondb.messages.shapes import read
from sessiondb.messages.text import prompt, texts

__all__ = ["Kind", "Message", "Part", "prompt", "read", "texts"]
