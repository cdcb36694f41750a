"""Real source servers on loopback."""
