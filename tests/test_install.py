"""What users install works away from the checkout: a wheel, a source distribution, and a git URL."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT, need

PROGRAM = """
import sessiondb
with sessiondb.connect("state.db") as db, db.open("chat", create=True) as chat:
    chat.pages["summary"] = "said hello"
    assert db.check() == []
print(sessiondb.__file__)
"""


def run(*command, cwd):
    # PYTHONPATH could lead back to the checkout, and so could git's variables when tests run from a hook.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the tree as it is now, committed or not."""
    by_name = shutil.ignore_patterns(".git", ".hypothesis", ".*_cache", ".coverage*", "__pycache__", "dist", "scratch")

    def leave_out(folder, names):
        return {*by_name(folder, names), *(name for name in names if Path(folder, name, "pyvenv.cfg").exists())}

    return shutil.copytree(ROOT, tmp_path / "source", ignore=leave_out)


def build_wheel(source, *options):
    run(sys.executable, "-m", "build", "--outdir", source.parent / "dist", *options, cwd=source)
    (wheel,) = (source.parent / "dist").glob("*.whl")
    return wheel


def install(requirement, home):
    """Into a new environment, which borrows its dependencies from this one instead of downloading them."""
    venv.create(home, symlinks=True)
    pip = sys.executable, "-m", "pip", "--python", home / "bin" / "python", "--disable-pip-version-check"
    run(*pip, "install", "--no-deps", "--no-compile", requirement, cwd=home)
    # The .pth files of a borrowed folder are not read, so an editable install of the checkout stays out of reach.
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    return home


def assert_library_and_command_work(home):
    python, command = home / "bin" / "python", home / "bin" / "sessiondb"
    imported = Path(run(python, "-c", PROGRAM, cwd=home).strip())
    assert imported.resolve().is_relative_to(home.resolve())
    assert imported.with_name("py.typed").is_file()
    for program in ([command], [python, "-m", "sessiondb"]):
        listed = json.loads(run(*program, "--db", "state.db", "list", "--json", cwd=home))
        assert [session["id"] for session in listed] == ["chat"]


def test_a_wheel_carries_its_migrations_inside_the_package_and_works(source, tmp_path):
    wheel = build_wheel(source, "--wheel")
    with zipfile.ZipFile(wheel) as archive:
        files = set(archive.namelist())
    assert {file.split("/")[0] for file in files if ".dist-info/" not in file} == {"sessiondb"}
    migrations = {f"sessiondb/{file.relative_to(source).as_posix()}" for file in source.glob("migrations/**/*.py")}
    assert "sessiondb/migrations/env.py" in migrations
    assert migrations <= files

    shutil.rmtree(source)
    assert_library_and_command_work(install(wheel, tmp_path / "home"))


def test_a_source_distribution_builds_a_wheel_that_works(source, tmp_path):
    wheel = build_wheel(source)  # with no option, build makes an sdist and then the wheel from that
    assert len(list(wheel.parent.glob("*.tar.gz"))) == 1

    shutil.rmtree(source)
    assert_library_and_command_work(install(wheel, tmp_path / "home"))


def test_an_install_from_a_git_url_works(source, tmp_path):
    git = need("git"), "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    run(*git, "init", cwd=source)
    run(*git, "add", ".", cwd=source)
    run(*git, "commit", "--message", "Snapshot", cwd=source)
    home = install(f"git+{source.as_uri()}", tmp_path / "home")

    shutil.rmtree(source)
    assert_library_and_command_work(home)
