"""Times the installed commands beside Sarracenia, rclone and a bare publisher, on real servers."""
