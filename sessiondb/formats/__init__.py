"""Bringing sessions in and out. The names here are public; the modules below are private."""
