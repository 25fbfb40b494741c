"""Records, the lifecycle table and errors. Nothing here does I/O."""
