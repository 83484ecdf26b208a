import pytest
from hub_double import connect


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with connect(monkeypatch, tmp_path / "cache") as server:
        yield server
        server.shutdown()
