import pytest

from conversions import _native


@pytest.fixture(scope="session")
def every_engine():
    """Gives `engine` options, with each instruction set of this processor forced in turn."""

    def options():
        try:
            for index in range(len(_native.INSTRUCTION_SETS)):
                _native.instruction_set = index
                yield "native"
        finally:
            _native.instruction_set = 0
        yield "numpy"

    return options
