"""The files that people write: kanproof.toml and plans."""
