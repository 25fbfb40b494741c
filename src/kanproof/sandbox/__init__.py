"""What a command may read and write, and the back ends that enforce it."""
