"""The operations and their gates: the only code that writes to a board."""
