"""The queue that tests hand-ins and moves the base."""
