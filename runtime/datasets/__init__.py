"""Specs of tensors and of the elements that datasets yield, and iterators."""
