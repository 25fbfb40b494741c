"""Orchestrators' work: splitting a card into more cards."""
