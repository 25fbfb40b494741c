"""Ray: the link to it, and what runs on a node. Only `driver` and `actor` import it."""
