"""sr_sender: uploads the local files that are announced."""
