"""From the lines of a config to a checked one."""
