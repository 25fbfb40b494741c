"""Git: workspaces, hand-ins, checkouts and the user's base branch."""
