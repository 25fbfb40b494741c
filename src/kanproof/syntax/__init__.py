"""Reads source files with tree-sitter. Start at `source.read`."""
