from tests.rig.pump import pump

__all__ = ["pump"]
