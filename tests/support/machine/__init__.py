"""Hypothesis state machines that make each call on the library and on tests/model, and compare."""

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{name}" for name in ("base", "sessions", "log", "drafts", "organising")))
