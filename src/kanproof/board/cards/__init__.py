"""The operations that create, read, edit and move cards."""
