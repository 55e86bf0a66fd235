"""Reverse-mode differentiation, of graphs and of eager execution, with the same rules."""
