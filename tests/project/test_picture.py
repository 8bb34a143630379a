"""The README's picture shows what the command prints today."""

import re
import subprocess
import sys
from xml.etree import ElementTree

from tests.support import ROOT

PICTURE = ROOT / "docs" / "command.svg"


def words(file):
    """Not the markup, which may differ between versions of rich."""
    return "".join(text.text for text in ElementTree.parse(file).findall(".//{*}text")).split()


def test_the_picture_is_what_its_script_draws(tmp_path):
    subprocess.run([sys.executable, ROOT / "docs" / "picture.py", tmp_path / "new.svg"], check=True)
    assert "search" in words(PICTURE)
    assert words(PICTURE) == words(tmp_path / "new.svg"), "run `python docs/picture.py`"


def test_the_picture_loads_nothing():
    assert re.findall(r"\w+://[^\"]*", PICTURE.read_text(encoding="utf-8")) == ["http://www.w3.org/2000/svg"]
