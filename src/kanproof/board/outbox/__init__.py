"""Who reads the event log from outside, and how far each has read."""
