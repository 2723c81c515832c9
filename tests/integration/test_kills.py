import os

import pytest

from benchmarks.stress.chaos import chaos

pytestmark = pytest.mark.slow


@pytest.mark.skipif(os.name == "nt", reason="It tells an upstream from its watchdog")
async def test_a_kill_under_load_loses_nothing_repeats_nothing_and_leaves_nothing(
    tmp_path, monkeypatch
):
    # The server is dead by then, so its leases need not be waited out.
    monkeypatch.setattr("mcp_tools.state.claim.has_lapsed", lambda _: True)
    tally = await chaos(tmp_path, rounds=1, seed=1)
    assert tally.handles
    assert (tally.lost, tally.twice, tally.left) == (0, 0, 0)
