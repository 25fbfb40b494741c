"""Readers of the board: they never write."""
