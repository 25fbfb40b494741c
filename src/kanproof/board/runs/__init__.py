"""Starting runs, and what their endings do to a card and its lane."""
