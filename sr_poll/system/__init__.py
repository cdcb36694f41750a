"""What the operating system provides: files, locks, pipes and places."""
