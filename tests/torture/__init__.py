"""The fault harness. docs/internals/faults.md says what each part proves.

A part is a module with `run(seed, folder, long)`. It works in the empty `folder`, raises AssertionError when the store
breaks a promise, and returns its figures as a dict. All its choices come from `seed`.
"""

PARTS = (
    "load",
    "load_postgres",
    "power",
    "disks",
    "damage",
    "bits",
    "migration",
    "gate",
    "growth",
    "safeguards",
    "parsers",
    "crossings",
    "orders",
    "orders_adapter",
)
