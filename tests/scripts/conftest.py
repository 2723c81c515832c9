import pytest

from tests.scripts.shop import shop


@pytest.fixture
def pack():
    return shop()
