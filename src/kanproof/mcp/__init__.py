"""The board's operations as tools for agents, over the Model Context Protocol."""
