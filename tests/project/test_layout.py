"""What the layout promises to users and to readers."""

import ast
import importlib
import importlib.metadata

import pytest

import sessiondb
from sessiondb import aio, formats
from tests.support import ROOT


@pytest.mark.parametrize("module", [sessiondb, aio, formats])
def test_a_public_class_can_be_found_by_its_own_path(module):
    """As pickles and type hints do."""
    classes = [found for name in module.__all__ if isinstance(found := getattr(module, name), type)]
    assert [getattr(importlib.import_module(cls.__module__), cls.__name__) for cls in classes] == classes != []


def test_the_version_is_the_installed_one():
    assert sessiondb.__version__ == importlib.metadata.version("sessiondb")


def test_no_test_file_imports_another():
    imported = {
        (file.name, node.module)
        for file in ROOT.glob("tests/**/*.py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and ".test_" in (node.module or "")
    }
    assert imported == set()
