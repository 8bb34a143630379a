"""Removes what is provably over. Rows are judged outside the gate, and deleted only if they are still those rows."""
