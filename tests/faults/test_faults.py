import pytest

from tests.faults.chain import Chain
from tests.faults.scenarios import SHORT
from tests.rig.sources import Source

# The tests' own plugin may meet the limit first, and a plugin's error is rightly logged with its traceback.
WITNESS_CANNOT_WRITE = "witness failed in on_file: OSError: [Errno 27] File too large\n    Traceback"


@pytest.mark.timeout(400)
@pytest.mark.parametrize("name", SHORT)
def test_nothing_is_lost_or_corrupt(name, request, source_server, tmp_path):
    scenario = SHORT[name]
    source, broker = Source(scenario.source, source_server(scenario.source)), request.getfixturevalue(scenario.broker)
    with Chain(tmp_path, source, broker, **scenario.options) as chain:
        for fault in scenario.faults:
            result = chain.endure(fault)
            assert result.is_sound, f"{result}\n{chain.logs()}"
        assert "Traceback" not in "".join(node.log() for node in chain.nodes).replace(WITNESS_CANNOT_WRITE, "")
