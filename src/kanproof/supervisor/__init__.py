"""The supervisor: the process that runs one agent and answers its calls to the board."""
