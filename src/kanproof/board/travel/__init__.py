"""What moves between machines that share a board and no disk: code, files and logs."""
