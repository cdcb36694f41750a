"""The subscriber: take announcements and put their files on disk."""
