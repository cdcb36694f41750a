"""The Sarracenia programs that tests and benchmarks run beside ours. Each has an environment of its own."""

from tests.rig.processes import TOOLS

SARRA2 = TOOLS / "sarra2"  # metpx-sarracenia 2.24
SR3 = TOOLS / "sr3"  # metpx-sr3 3.3


def peer_program(environment, name):
    """As in `peer_program(SARRA2, "sr_subscribe")` or `peer_program(SR3, "sr3")`."""
    path = environment / "bin" / name
    if not path.exists():
        raise RuntimeError(f"{path} is not installed: ./run test installs it")
    return path
