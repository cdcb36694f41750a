"""Start, stop and supervise."""
