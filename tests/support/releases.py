"""The code of earlier commits, from git. A process that starts in its folder imports it instead of this checkout."""

import subprocess

import pytest

from tests.support import ROOT
from tests.support.cli import call

FIRST_RELEASE = "bdbdc45"  # its stores are of revision 0002, and its dumps of version 1
SECOND_RELEASE = "2c97d58"  # of revision 0003, and of version 2


def output(*command, **options):
    return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, **options).stdout


def unpack(commit, folder):
    """Returns the folder, or None if there is no git history."""
    try:
        archive = output("git", "archive", commit, "sessiondb", "migrations")
    except (OSError, subprocess.CalledProcessError):
        return None
    folder.mkdir(exist_ok=True)
    output("tar", "-xC", folder, input=archive)
    return folder


def first_release(folder):
    """Its code, or a skip."""
    return unpack(FIRST_RELEASE, folder) or pytest.skip("the git history is missing")


def migrate(target):
    """As an upgrade asks. A file needs no command."""
    assert not isinstance(target, str) or call(target, "migrate").status == 0
