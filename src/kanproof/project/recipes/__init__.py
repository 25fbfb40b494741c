"""How to check a project in each language, going by its manifests and its CI."""
