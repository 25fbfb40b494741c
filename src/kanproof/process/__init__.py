"""Starting commands, and ending all of their processes."""
