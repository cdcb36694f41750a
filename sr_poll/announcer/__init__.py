"""From the outbox to the broker, for the poller and for sr_sarra."""
