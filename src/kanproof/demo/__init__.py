"""A whole night in a few seconds: a scratch project, worked on by stand-in agents."""
