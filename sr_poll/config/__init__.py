"""Settings, rules and credentials. No network."""
