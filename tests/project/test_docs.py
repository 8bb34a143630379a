import inspect
import re
import subprocess
import sys

import pytest

import sessiondb
from tests.support import ROOT, by_hand, need
from tests.support.docs import blocks, own_members

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_a_pages_examples_run_as_one_program(page, tmp_path):
    program = "\n".join(blocks(page, "python"))
    run = subprocess.run([sys.executable, "-W", "error", "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


def test_every_sqlite3_recipe_finds_something(db, path):
    with db.open("chat", create=True, labels={"title": "Hi"}) as chat:
        chat.replace({"state": "running"})
        chat.pages["p"] = 1
        chat.append({"content": "hi"})
        for recipe in "".join(blocks(DOCS / "reference" / "schema.md", "sql")).split(";\n")[:-1]:
            shell = subprocess.run(
                [need("sqlite3"), "-readonly", path], input=recipe + ";", capture_output=True, text=True
            )
            assert (shell.stderr, bool(shell.stdout)) == ("", True), recipe


def test_the_schema_pages_have_every_table_view_and_view_column(db, path):
    pages = {"view": DOCS / "reference" / "schema.md", "table": DOCS / "internals" / "storage.md"}
    for kind, name in by_hand(
        path, "SELECT type, name FROM sqlite_master WHERE type <> 'index' AND name NOT LIKE 'sqlite%'"
    ):
        [row] = re.findall(rf"^\| `{name}` .*", pages[kind].read_text(encoding="utf-8"), re.M)
        columns = by_hand(path, "SELECT name FROM pragma_table_info(?)", name) if kind == "view" else []
        assert [column for (column,) in columns if f"`{column}`" not in row] == []


def test_the_api_page_has_every_public_name_and_argument():
    text = (DOCS / "reference" / "api.md").read_text(encoding="utf-8")
    errors = (DOCS / "how-to" / "errors.md").read_text(encoding="utf-8")
    assert "`sessiondb.__version__`" in text
    for name in sessiondb.__all__:
        thing = getattr(sessiondb, name)
        is_error = inspect.isclass(thing) and issubclass(thing, Exception)
        assert re.search(rf"\b{name}\b", errors if is_error else text), name
        members = own_members(thing) if inspect.isclass(thing) else [(name, thing)]
        for member, value in members:
            if member.startswith("_"):
                continue
            shown = re.findall(rf"`{member}(\(.*?\))?`", text)
            assert shown, f"{name}.{member}"
            if inspect.isfunction(value) and any(shown):
                arguments = [a for a in inspect.signature(value).parameters if a != "self"]
                assert arguments in [re.findall(r"(?:\(|, )\**(\w+)", call) for call in shown], f"{name}.{member}"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_pages_that_the_code_names_exist():
    for folder in ("sessiondb", "benchmarks", "examples", "migrations"):
        for file in (ROOT / folder).rglob("*.py"):
            named = re.findall(r"\bdocs/[\w/-]+\.md", file.read_text(encoding="utf-8"))
            assert [page for page in named if not (ROOT / page).exists()] == [], file


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page for page in PAGES[1:] if f"]({page.relative_to(ROOT).as_posix()})" not in readme] == []
