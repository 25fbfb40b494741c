"""A kanban board and dispatcher for unattended coding agents."""
