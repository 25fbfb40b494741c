"""Bringing boards and cron jobs over from Hermes."""
