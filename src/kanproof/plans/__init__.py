"""Reading plans: files that list cards."""
