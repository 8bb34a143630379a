"""What may be written: rules, the patterns of secrets, and policy files."""

from sessiondb.policy.policies import DEFAULT_KEEP, Policy, ProjectPolicy

__all__ = ["DEFAULT_KEEP", "Policy", "ProjectPolicy"]
