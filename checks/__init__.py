"""Checks of the source's structure that `lint-imports` cannot make."""
