"""A short, seeded run of each part of the fault harness. `make torture` is the long one."""

import subprocess
import sys

import pytest

from tests.support import ROOT, need
from tests.torture import PARTS

pytestmark = pytest.mark.linux_only("the fault harness needs Linux")


@pytest.mark.parametrize("part", [part for part in PARTS if part != "safeguards"])
def test_nothing_is_lost(part):
    if part in ("power", "disks", "gate"):
        need("strace")
    command = [sys.executable, "-m", "tests.torture", part, "--short", "--seed", "1"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"{part} passed" in result.stdout
