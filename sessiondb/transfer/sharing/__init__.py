"""A conversation for someone else to read. `outline` says what is in it, and `markdown` and `html` write it."""
