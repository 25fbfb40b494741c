"""One adapter per agent CLI: its command line, and its events as ours."""
