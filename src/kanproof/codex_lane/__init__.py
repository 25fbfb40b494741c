"""The Codex lane: a worker hands a bounded edit to Codex, and trusts nothing that comes back."""
