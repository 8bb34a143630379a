"""How stored values are read as a conversation: the one form, the model APIs' shapes, and the base of each tool's view.

Nothing here knows a tool, or raises on any JSON value or on bytes.
"""

VERSION = 7  # change it with what any view gives search, so that indexes are made again
