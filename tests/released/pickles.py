"""One value of each kind that release 1.0.0 can pickle.

pickles.bin was written by running this file on that release, commit 1cbfd6b. Never write it again.
"""

import pickle
import sys

import dtypes
from conversions import BlockFormat, EncodedArray, quantize
from dtypes import DataType, FloatFormat, IntFormat, PointerType, VariableType


def records():
    own = FloatFormat("fp5", 2, 2, specials="none")
    fields = {"a": "Half", "b": dtypes.Vector("Float", 4), "c": dtypes.Array("Int8", 3)}
    return [
        *(DataType.FP8, DataType.FP4x8.info, dtypes.element_layout("FP6x16"), own),
        *(VariableType(DataType.Half, PointerType.PointerGlobal), IntFormat("i5", 5, signed=True)),
        *(dtypes.target("gfx942"), dtypes.Struct("Pair", fields), dtypes.Pointer("Float")),
        *(BlockFormat.get("mxfp4"), BlockFormat("own", own, 8, "Half")),
        *(quantize([1.5, -2, 7], name) for name in ("nvfp4", "fp8_1x128")),
        EncodedArray([1, 2, 3], "FP6"),
    ]


if __name__ == "__main__":
    pickle.dump(records(), sys.stdout.buffer)
