"""`python -m sessiondb`."""

from sessiondb.cli import main

if __name__ == "__main__":
    main()
