from tests.rig.sites import connect, pool  # noqa: F401 - fixtures
