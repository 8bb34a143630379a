"""Threads, locks, files and `os.fork`, made safe against Ctrl-C and crashes. Knows nothing of databases."""
