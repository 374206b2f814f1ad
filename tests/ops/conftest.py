import pytest

from tests.ops import modes


@pytest.fixture(params=modes.ALL, ids=lambda mode: mode.__name__)
def run(request):
    return request.param
