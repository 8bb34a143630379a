"""Makes a sound store from a damaged one.

SQLite stops at the first damage, and loses all that lies under a damaged page; its own recovery is not in Python's
build. So `blocks` and `btrees` read the file themselves. `remains` sorts the rows that they find, `paths` works out
how the entries fit together, and `rebuilding` writes the sessions. The format is https://sqlite.org/fileformat.html.
"""
