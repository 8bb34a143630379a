"""Dumps: a whole store, or one session, as JSON Lines."""
