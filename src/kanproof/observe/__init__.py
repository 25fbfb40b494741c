"""Readers of the board. All that they write is how far they have read."""
