"""All the SQL, a module a table. Each function takes a transaction and decides nothing."""
