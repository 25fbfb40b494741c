"""Grades how well a change is tested, by running tests without it."""
