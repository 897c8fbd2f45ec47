"""Formats that are not decoded here, and the names by which a file without a config shows them."""

from collections.abc import Container

from conversions._layouts.stored import FLOATS, StoredTensor

# What follows "<layer>." in the name of the codes, and in that of a tensor that must lie beside
# them. Where the first name is telling enough, it is both.
_TELLING_NAMES = {
    "EXL3": ("trellis", "trellis"),
    "EXL2": ("q_weight", "q_invperm"),
    "AQLM": ("codes", "codebooks"),
    "HIGGS": ("weight", "tables2"),
    "HQQ": ("W_q", "nbits"),
    "ParoQuant": ("qweight", "theta"),
    "QQQ": ("B", "s_channel"),
    "QuIP#": ("Qidxs", "Qidxs"),
    "SpQR": ("dense_weights", "col_vals"),
    "VPTQ": ("indices", "centroids.weight"),
    "quanto's 8-bit weights": ("weight._data", "weight._scale"),
    "quanto's packed weights": ("weight._data._data", "weight._scale"),
    "Quark's quantized biases": ("bias", "bias_scale"),
}


def undecoded_format(tensor: StoredTensor, names: Container[str]) -> str | None:
    """The format whose codes a tensor holds, going by the names of all the stored tensors."""
    if tensor.is_typed or tensor.dtype in FLOATS:
        return None
    for name, (codes, companion) in _TELLING_NAMES.items():
        if tensor.name.endswith(f".{codes}") and tensor.name[: -len(codes)] + companion in names:
            return name
    return None
