"""The engines for SQLite: a file that many processes share, and a private store in memory."""
