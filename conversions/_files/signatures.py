"""Files that people take for ours, told by their first bytes so that a refusal can name them."""

import re

from dtypes import InvalidValueError

_OPENING_BYTES = 4096

_ZIP = rb"PK\x03\x04[\x00\x0a\x14\x2d]\x00.{24}"  # the first member's name follows
_KINDS = {
    _ZIP + rb"[^\0]*\.npy": "an archive of NumPy arrays (.npz); save the array as .npy",
    _ZIP + rb"[^\0]*data\.pkl|\x80.\x8a\x0a\x6c\xfc\x9c\x46": (
        "a PyTorch pickle (.pt), and pickles are never read; use safetensors.torch.save_file"
    ),
    _ZIP: "a zip archive or a spreadsheet; unpack it, or export the numbers",
    rb"GGUF[\x01-\x03]\0\0\0": "a GGUF file; convert it to safetensors",
    rb'\s*\{\s*"[^\0]*weight_map"\s*:': "a shard index; name one of the files that it lists",
    rb"version https://git-lfs": "a Git LFS pointer; `git lfs pull` fetches the file itself",
}


def refuse_foreign(content: bytes) -> None:
    """Say what a file is, if it is of a known kind that is not read here."""
    for pattern, kind in _KINDS.items():
        if re.match(pattern, content[:_OPENING_BYTES], re.DOTALL):
            raise InvalidValueError(f"it is {kind}")
