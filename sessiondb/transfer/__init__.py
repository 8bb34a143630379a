"""Brings sessions in and out, and knows no particular tool.

`files` finds what to import, `importing/` is what a tool's importer works with, and `landing/` stores what that reads.
`dumps/` is our own format, and `recovery/` reads a damaged store.
"""
