import json

import pytest

from mcp_tools.results import Results
from mcp_tools.state import SqliteStore
from tests.mocks.verbatim import served
from tests.support import mock


@pytest.fixture
def store(tmp_path):
    store = SqliteStore(tmp_path / "state.db")
    yield store
    store.close()


@pytest.fixture
def results(store):
    return Results(store)


@pytest.fixture
def remote():
    with served() as server:
        yield server


@pytest.fixture(
    params=["stdio", "stdio legacy", "/json", "/gzip legacy", "/events", "/events legacy", "/sse"]
)
def upstream(request, remote):
    """The config of the verbatim server as `up`, on each transport."""
    path, _, mode = request.param.partition(" ")
    table = mock("verbatim") if path == "stdio" else {"url": remote.url + path}
    return {"up": table | {"mode": mode or "auto"}}


@pytest.fixture
def api(tmp_path, remote):
    """The config of an API whose tool `api__file` answers with this body and these headers."""

    def api(body, **headers):
        remote.file, remote.file_headers = body, headers
        paths = {"/file": {"get": {"operationId": "file"}}}
        (spec := tmp_path / "api.json").write_text(json.dumps({"openapi": "3.0.3", "paths": paths}))
        return {"api": {"spec": str(spec), "base_url": remote.url}}

    return api
