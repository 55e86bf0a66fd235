"""Measures opsmith beside its peers. `make bench` runs every row."""
