"""The web board: the operations over HTTP, and the page that uses them."""
