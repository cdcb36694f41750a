"""Durable state. The only home of SQL."""
