import io

from mcp_tools.server.stdio import _Input


def test_a_line_past_the_limit_ends_the_input(monkeypatch, caplog):
    monkeypatch.setattr("mcp_tools.server.stdio.MAX_LINE_CHARACTERS", 5)
    with _Input(io.BytesIO(b"fits\ntoo long\nnever read\n"), print) as lines:
        assert list(lines) == ["fits\n"]
    assert "a message is over 5 characters" in caplog.text
