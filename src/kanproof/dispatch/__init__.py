"""The dispatcher: it chooses the cards that run next, starts them, and closes lost runs."""
