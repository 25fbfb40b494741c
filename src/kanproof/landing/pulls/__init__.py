"""Landing through a forge: one pull request for each card."""
