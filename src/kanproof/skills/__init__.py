"""Skills: instructions for an agent, shipped here or kept by the user as Markdown files."""
