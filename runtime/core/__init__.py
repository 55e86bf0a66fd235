"""Builds graphs and serialises them, in pure Python. Import its names from `opsmith`."""
