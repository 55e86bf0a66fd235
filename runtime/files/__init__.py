"""Paths, and ways to write files that never leave one half written."""
