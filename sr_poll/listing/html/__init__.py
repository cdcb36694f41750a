"""Index pages made for people."""
