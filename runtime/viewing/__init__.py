"""Summaries and pictures of models, for `opsmith inspect`, `opsmith draw` and `Graph`."""
