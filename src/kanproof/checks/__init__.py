"""Runs set-up and checks on a commit or in a folder. Nothing here touches the board."""
