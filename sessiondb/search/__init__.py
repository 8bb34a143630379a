"""Search. `query` says what is asked for, `matches` which values have it, `ranking` which of those are best, and
`finding` reads them.

The index only saves work: what it lacks is scanned, with the same answer, and every hit is read from the store.
"""
