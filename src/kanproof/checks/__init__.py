"""Running set-up and checks on a commit. Nothing here touches the board."""
