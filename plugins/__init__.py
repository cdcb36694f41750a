"""Bundled plugins. Configs name them by bare name; they use only the public plugin interface."""
