"""What a completion must pass: its claims, review, and a person's approval."""
