"""Whatever tools and users do in between, nothing erased comes back, and nothing else changes."""

from collections import Counter

import pytest

from tests.support import WINDOWS
from tests.support.crossings import machine


@pytest.mark.every_engine
def test_any_history_of_imports_and_erasures_goes_as_in_the_model(request, target, tmp_path):
    is_sqlite, reached = not isinstance(target, str), Counter()
    new_database = machine.new_files(tmp_path) if is_sqlite else request.getfixturevalue("postgres").new_url
    wanted = {(operation, outcome) for operation, outcomes in machine.OUTCOMES.items() for outcome in outcomes.split()}
    if WINDOWS or not is_sqlite:  # a file costs far more on the one, and a statement on the other
        wanted = {
            ("update", outcome) for outcome in ("new", "grown", "rewritten", "deleted", "redacted", "past-erased")
        }
    # Hypothesis dwells on variations of a few histories, so many short runs see more than one long one.
    for number in range(60):
        machine.run(number, tmp_path, new_database, reached, histories=3)
        if not (unreached := wanted - set(+reached)):
            break
    assert unreached == set()
