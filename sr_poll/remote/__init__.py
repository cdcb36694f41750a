"""Reaching sources: one interface over every protocol, with limits, deadlines and back-off."""
