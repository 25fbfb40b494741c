"""Small helpers that know nothing about cards."""
