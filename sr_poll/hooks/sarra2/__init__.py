"""The world that a Sarracenia v2 plugin expects."""
