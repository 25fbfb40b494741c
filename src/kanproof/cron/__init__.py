"""Cron jobs, each firing of which creates a card."""
