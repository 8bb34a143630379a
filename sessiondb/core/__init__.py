"""What happens between a call and the SQL: the write path, claims, history, and the jobs on a whole store."""
