"""Lands the sessions that importers read, in transactions so short that other writers hardly wait.

A reader describes a session to an `Intake`, which asks the source's `Ledger` what is new and gives that to a `Loader`.
A restore uses the `Loader` itself.
"""
