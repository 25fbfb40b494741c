"""Work on several machines: Ray places the runs, and the board carries code and logs.

A board on one machine never imports this package.
"""
