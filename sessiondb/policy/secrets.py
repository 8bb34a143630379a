"""The patterns behind `secrets=True`."""

from sessiondb.policy.rules import REDACT, Rule

SECRET_RULES = [Rule(REDACT, "github-token", r"gh[pousr]_[A-Za-z0-9]{36,}")]
