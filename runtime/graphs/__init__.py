"""A graph of ops: walking, editing and copying it, its functions, and its files."""
