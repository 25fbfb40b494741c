"""Which card runs next, and the rescue of lost runs."""
