import functools

import pytest

from tests.jobs.cli import FORMS, Job


@pytest.fixture(params=FORMS)
def form(request):
    return request.param


@pytest.fixture
def job(service, tmp_path):
    """Makes a `Job` that talks to the sandbox."""
    return functools.partial(Job, tmp_path)
