"""The rules that keep a hand-in from changing what judges it. They know nothing of the board."""
