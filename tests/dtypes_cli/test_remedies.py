"""Remedies reach the command as data, so the user's own text is never taken for one."""

import copy
import pickle

import pytest

import conversions
from dtypes import InvalidValueError
from dtypes._internal import Message, Remedy, worded
from dtypes_cli._printing import as_flag


def test_python_sees_keywords_and_the_command_flags():
    with pytest.raises(InvalidValueError, match=r"pass nan='zero' or nan='max'$") as caught:
        conversions.encode(float("nan"), "fp4")
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert worded(error, as_flag).endswith("; pass --nan zero or --nan max")


@pytest.mark.parametrize(
    ("remedy", "typed"),
    [
        (Remedy("scale_rule", "ceil"), "--scale-rule ceil"),
        (Remedy("dtype", "FP8"), "--format FP8"),
        (Remedy("axis", 0), "--axis 0"),
        (Remedy("packed", False), "--no-packed"),
        (Remedy("saturate", False), "no --saturate"),
        (Remedy("seed", words="seed or random_bits"), "--seed"),
    ],
)
def test_a_remedy_survives_a_place_before_it(remedy, typed):
    error = InvalidValueError(Message("pass ", remedy))
    assert worded(copy.deepcopy(Message("x.npy: ", error)), as_flag) == f"x.npy: pass {typed}"


def test_a_name_that_looks_like_an_option_is_left_alone(cli):
    assert "'saturate=True'" in cli.error("info saturate=True")
