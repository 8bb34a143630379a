"""Drop-in storage for agent frameworks: a public module for each. The code is in each tool's `adapter`."""
