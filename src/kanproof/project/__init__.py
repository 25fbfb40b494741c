"""Setting a project up for Kanproof, and finding what stands in its way."""
