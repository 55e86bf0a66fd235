"""What lasts from one run to the next: variables, tables and their checkpoints."""
