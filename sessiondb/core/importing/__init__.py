"""Lands the sessions that importers read, in transactions so short that other writers hardly wait.

A reader describes a session to a `SessionLoader`. If the name is free that stores it; if not, a `SessionUpdater` takes
the same calls, and finds what the stored session lacks.
"""
