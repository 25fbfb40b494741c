"""The rules that keep a hand-in from weakening its checks."""
