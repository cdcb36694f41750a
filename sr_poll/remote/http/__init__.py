"""Web servers and S3."""
