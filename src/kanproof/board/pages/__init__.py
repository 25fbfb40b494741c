"""The reads that the web board is drawn from."""
