"""Takes each safeguard out of a copy of the tree in turn, and sees its tests go red."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from xml.etree import ElementTree

from tests.support import ROOT, Child
from tests.torture.mutations import MUTATIONS

# Runs pytest in a new fork for each request. Only the libraries are imported ahead, which is most of a run's time.
RUNNER = """
import json, os, sys
import alembic.command, hypothesis, pytest, sqlalchemy.dialects.sqlite
for line in sys.stdin:
    if (child := os.fork()) == 0:
        os.dup2(os.open("output", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
        status = pytest.main(json.loads(line))
        sys.stdout.flush()
        os._exit(status)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def run(seed, folder, long):
    """It has no short form."""
    for name, file, old, _, *tests in MUTATIONS:
        count = (ROOT / "sessiondb" / file).read_text().count(old)
        assert count == 1, f"{name}: {old!r} is in {file} {count} times; bring tests/torture/mutations.py up to date"
        assert tests, f"{name} names no test"
        for test in tests:
            module, function = test.split("::")
            if module == "torture":
                assert (ROOT / "tests" / "torture" / f"{function}.py").exists(), f"no part {function}"
            else:
                assert f"def test_{function}(" in (ROOT / file_of(module)).read_text(), f"no test {test}"
    with closing(Tree(folder / "tree")) as tree:
        return take_out_each(tree)


def file_of(module):
    [found] = (ROOT / "tests").rglob(f"test_{module}.py")
    return found.relative_to(ROOT)


def take_out_each(tree):
    named = sorted({test for mutation in MUTATIONS for test in mutation[4:]})
    unmutated = tree.outcomes(named)
    assert not (red := [test for test in named if unmutated[test] - {"passed", "skipped"}]), f"red already: {red}"
    caught, missed, not_run = 0, [], []
    for name, file, old, new, *tests in MUTATIONS:
        if any("passed" not in unmutated[test] for test in tests):
            not_run.append(name)
            continue
        outcomes = tree.mutated_outcomes(file, old, new, tests)
        green = [f"{name}: {test} {sorted(outcomes[test])}" for test in tests if "failure" not in outcomes[test]]
        caught += not green
        missed += green
    assert not missed, "these did not fail without their safeguard:\n" + "\n".join(missed)
    return {"mutations caught": caught, "tests": len(named), "not run, as their tests skip here": not_run or 0}


class Tree:
    def __init__(self, root):
        self.root = root
        for part in ("sessiondb", "migrations", "tests"):
            shutil.copytree(ROOT / part, root / part, ignore=shutil.ignore_patterns("__pycache__"))
        for file in ("pyproject.toml", "alembic.ini"):
            shutil.copy(ROOT / file, root)
        # Ahead of the editable install, and inherited by the tests' own children wherever they run.
        self.environment = environment = os.environ | {"PYTHONPATH": str(root)}
        probe = [sys.executable, "-c", "import sessiondb; print(sessiondb.__file__)"]
        imported = subprocess.check_output(probe, cwd=root.parent, env=environment, text=True)
        assert imported.startswith(str(root)), imported
        self.runner = Child([sys.executable, "-c", RUNNER], cwd=root, env=environment)

    def close(self):
        self.runner.process.communicate()

    def mutated_outcomes(self, file, old, new, tests):
        path = self.root / "sessiondb" / file
        original = path.read_text()
        compile(mutated := original.replace(old, new), path, "exec")
        try:
            rewrite(path, mutated)
            return self.outcomes(tests)
        finally:
            rewrite(path, original)

    def outcomes(self, tests):
        """For each test, those of its cases: passed, skipped, failure, or error if it was outside the test's body."""
        parts = {test: {self._run_part(test.split("::")[1])} for test in tests if test.startswith("torture::")}
        others = [test for test in tests if test not in parts]
        on_server = [test for test in others if "postgres" in file_of(test.split("::")[0]).parts]
        for part, group in (("extras", on_server), ("core", [test for test in others if test not in on_server])):
            parts |= self._run_pytest(group, part) if group else {}
        return parts

    def _run_part(self, part):
        command = [sys.executable, "-m", "tests.torture", part, "--short", "--seed=1"]
        environment = self.environment | {"TMPDIR": str(self.root.parent)}  # a failed part leaves its files
        result = subprocess.run(command, cwd=self.root, env=environment, capture_output=True, text=True)
        return "passed" if result.returncode == 0 else "failure" if "AssertionError" in result.stderr else "error"

    def _run_pytest(self, tests, part):
        report = self.root.parent / "report.xml"
        report.unlink(missing_ok=True)
        modules, functions = zip(*(test.split("::") for test in tests), strict=True)
        files = [str(file_of(module)) for module in sorted(set(modules))]
        options = [f"--junitxml={report}", f"--basetemp={self.root.parent / 'tmp'}", "--disable-plugin-autoload"]
        options += ["-p", "pytest_timeout", f"--part={part}", "-k", " or ".join(functions)]
        assert self.runner.ask(options + files) in (0, 1), (self.root / "output").read_text()
        outcomes = {test: set() for test in tests}
        for case in ElementTree.parse(report).iter("testcase"):
            module = next(name for name in case.get("classname").split(".") if name.startswith("test_"))
            function = case.get("name").partition("[")[0]
            test = f"{module.removeprefix('test_')}::{function.removeprefix('test_')}"
            outcomes.get(test, set()).update(
                {child.tag for child in case} & {"failure", "error", "skipped"} or {"passed"}
            )
        assert all(outcomes.values()), f"not all were run: {outcomes}"
        return outcomes


def rewrite(path, text):
    path.write_text(text)
    for compiled in path.parent.glob(f"__pycache__/{path.stem}.*"):  # it is judged by size and whole seconds
        compiled.unlink()
