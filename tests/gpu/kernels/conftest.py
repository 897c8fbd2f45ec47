import pytest

from gpu._kernels import jobs


@pytest.fixture
def specialized(monkeypatch):
    """Give every job the build of its own that only a large one gets otherwise."""
    monkeypatch.setattr(jobs, "LARGE_JOB", 0)
