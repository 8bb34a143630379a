"""The framework releases whose private parts an integration may use. The extras in pyproject.toml allow no others."""

import logging

TESTED = {"openai-agents": "0.30", "google-adk": "2.17"}


def is_tested(package: str, version: str) -> bool:
    """If not, say so: the integration then keeps to the public interface."""
    if f"{version}.".startswith(f"{TESTED[package]}."):
        return True
    logging.getLogger("sessiondb").warning(
        "%s %s is installed, but sessiondb is tested with %s, and so uses only its public interface",
        package,
        version,
        TESTED[package],
    )
    return False
