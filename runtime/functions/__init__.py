"""Traces Python callables into functions, and builds calls, branches and loops."""
