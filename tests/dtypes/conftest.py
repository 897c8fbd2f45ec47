import itertools

import pytest

_numbers = itertools.count()


@pytest.fixture
def fresh_name():
    """Makes names that nothing has registered: a registration lasts as long as the process."""
    return lambda: f"Fresh{next(_numbers)}"
