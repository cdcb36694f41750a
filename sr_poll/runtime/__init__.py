"""What every running program has."""
