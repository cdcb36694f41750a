"""Finding whole files in local directories."""
