"""Making, reading and steering cards."""
