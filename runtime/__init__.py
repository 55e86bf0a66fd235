"""Typed TensorFlow ops, and a small runtime that builds and runs graphs of them."""
