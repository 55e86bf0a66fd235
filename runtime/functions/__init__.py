"""Functions, control flow, and the ops that take functions, such as datasets."""
