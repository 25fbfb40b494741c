"""Reading kanproof.toml."""
