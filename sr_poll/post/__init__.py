"""sr_watch and sr_post: announcing local files."""
