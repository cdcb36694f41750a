"""Read-only reports, the web page and metrics."""
