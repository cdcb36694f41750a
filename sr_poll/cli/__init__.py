"""The commands: parse arguments, build the parts, print."""
