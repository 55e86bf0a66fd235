"""Runs graphs and single ops on TensorFlow. The only code that touches its C API."""
