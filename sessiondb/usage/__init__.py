"""What the calls of models used and cost. It is derived from the sessions when asked for, so no write knows of it."""
