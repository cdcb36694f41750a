"""SFTP, and the SSH beneath it."""
