"""One run: its supervisor, workspace, socket and prompt."""
