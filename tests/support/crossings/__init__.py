"""Random histories in which tools write transcripts, and someone imports, erases, moves and copies them.

`files` plays the tools, `model` says what the archive's five rules demand of an update, and `machine` has the
operations. To add one, write a rule there that says how `expected` changes, and add its OUTCOMES.
"""
