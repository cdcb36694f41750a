"""Delivering a file to the local disk."""
