import pytest

from tests.ecosystem.provider import APIS, Provider
from tests.langgraph.conftest import _sandboxed, form, run  # noqa: F401


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(params=APIS)
def api(request):
    return request.param
