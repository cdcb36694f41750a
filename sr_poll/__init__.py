"""Poll remote directories, announce new files on a broker, download them and process them."""

__version__ = "0.2.0"
