"""The engine for PostgreSQL. Imported only for a postgresql:// URL."""
