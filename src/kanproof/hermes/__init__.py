"""Hermes compatibility: importing its boards and jobs, and explaining what differs."""
