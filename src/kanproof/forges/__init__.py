"""Clients for GitHub and Gitea. They fetch facts and carry out orders, and judge nothing."""
