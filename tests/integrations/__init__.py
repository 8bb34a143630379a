import importlib.metadata
import os

from sessiondb.adapting import versions

# `make test-newest` finds out whether the bounds can be raised, so it has the private hooks used in any version.
if os.environ.get("SESSIONDB_TEST_NEWEST"):
    versions.TESTED.update({package: importlib.metadata.version(package) for package in versions.TESTED})
