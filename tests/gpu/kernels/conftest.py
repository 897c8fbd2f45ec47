import pytest

from gpu._kernels import job_launcher


@pytest.fixture
def specialized(monkeypatch):
    """Give every job the build of its own that only a large one gets otherwise."""
    monkeypatch.setattr(job_launcher, "LARGE_JOB", 0)
