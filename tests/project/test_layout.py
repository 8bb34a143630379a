"""What the layout promises to users and to readers."""

import ast
import importlib
import importlib.metadata

import pytest

import sessiondb
from tests.support import ROOT

# Pickles and type hints name these paths.
HOMES = {
    "store": "Store",
    "session": "Session",
    "claim": "Claim",
    "pages": "Pages",
    "errors": "SessionDBError ClaimedError",
    "records": "ClaimRecord Entry Page PruneReport SaveReport Stats Unconditional",
    "process.identity": "ProcessId",
    "process.liveness": "Liveness",
    "draft.autosave": "Autosave",
    "draft.copies": "DraftSession",
    "draft.draft": "Draft",
    "draft.saving": "Prepared",
    "policy.policies": "Policy ProjectPolicy",
    "aio.store": "Claim Store",
    "aio.session": "Session",
    "aio.pages": "Pages",
    "aio.draft": "Draft Prepared",
    "formats.report": "Existing ImportReport Problem",
}


@pytest.mark.parametrize("module", HOMES)
def test_a_public_class_keeps_its_path(module):
    home = importlib.import_module(f"sessiondb.{module}")
    assert {getattr(home, name).__module__ for name in HOMES[module].split()} == {home.__name__}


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
