"""Search. `words` decides what matches, `finding` reads and ranks, and `index` says where it is worth looking.

The index only narrows: every hit is read from the store, and what the index lacks is scanned.
"""
