"""What is known about each test runner."""
