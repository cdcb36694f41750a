"""The poller: list, select, compare with the record, queue announcements."""
