import pytest


@pytest.fixture(params=["cpu", "reference"])
def provider(request):
    return request.param
