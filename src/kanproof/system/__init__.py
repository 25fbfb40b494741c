"""What the operating system provides: processes, locks, sockets and the sandbox."""
