"""Whole models from any kind of file, for the commands `convert`, `run` and `diff`."""
