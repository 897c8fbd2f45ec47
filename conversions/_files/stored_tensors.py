"""What a file's header says of its tensors. The safetensors library validates it."""

from functools import partial
from pathlib import Path

from safetensors import SafetensorError, safe_open

from conversions._arrays.inputs import as_shape
from conversions._files import npy, schema
from conversions._files.mapped_file import Fetch, FileSpan, MappedFile
from conversions._files.schema import ArrayEntry, Entry, located, tensor_label
from conversions._files.signatures import refuse_foreign
from conversions._files.tensor_parts import LENGTH_BYTES, Part, Tensor, assemble, bytes_in, parts_of
from conversions._layouts.stored import StoredTensor
from dtypes import InvalidValueError, lookup


def _header_parts(path: Path, opening: bytes) -> tuple[dict[str, Part], dict[str, str]]:
    """A safetensors file's arrays, in the order of their bytes, and its metadata."""
    try:
        with safe_open(path, "numpy") as header:
            metadata = header.metadata() or {}
            slices = [(name, header.get_slice(name)) for name in header.offset_keys()]
            found = [(name, piece.get_dtype(), piece.get_shape()) for name, piece in slices]
    except SafetensorError as error:
        refuse_foreign(opening)
        raise InvalidValueError(
            f"it is truncated, damaged, or not a safetensors or .npy file ({str(error)[:200]!a})"
        ) from None
    parts = {}
    for name, tag, shape in found:
        with located(tensor_label(name)):
            parts[name] = Part(lookup(tag, dialect="safetensors"), as_shape(shape))
    return parts, metadata


def _reconcile(described: dict[str, Entry], stored: dict[str, Part]) -> dict[str, Entry]:
    """Every tensor of a file, once the metadata is seen to agree with the header."""
    unclaimed = dict(stored)
    for name, entry in described.items():
        with located(tensor_label(name)):
            for key, part in parts_of(name, entry):
                if key not in unclaimed:
                    fault = "another part claims" if key in stored else "the file lacks"
                    raise InvalidValueError(
                        f"the metadata needs {tensor_label(key)}, which {fault}"
                    )
                if (found := unclaimed.pop(key)) != part.in_header():
                    raise InvalidValueError(
                        f"the metadata contradicts the data: {entry.dtype.name} of shape "
                        f"{entry.shape} needs {tensor_label(key)} to be {part.in_header()}, "
                        f"but it is {found}"
                    )
    entries = described | {name: ArrayEntry(*part) for name, part in unclaimed.items()}
    return {name: entries[name] for name in sorted(entries)}


def _assembled(
    entry: Entry, spans: list[FileSpan], is_tagged: bool, fetch: Fetch = FileSpan.read
) -> Tensor:
    return assemble(entry, [fetch(span) for span in spans], is_tagged)


def _npy_tensor(path: Path, file: MappedFile, opening: bytes) -> StoredTensor:
    header = npy.parse_header(opening, file.size)
    span = FileSpan(file, header.size, file.size - header.size)

    def read(fetch: Fetch = FileSpan.read) -> Tensor:
        return header.array_of(fetch(span))

    dtype = lookup(header.dtype)
    return StoredTensor(path.stem, path, dtype, header.shape, span.size, read, False, {}, span)


def read_header(path: Path) -> tuple[dict[str, StoredTensor], dict[str, str]]:
    """The tensors of a safetensors or .npy file, and the text that was saved with them."""
    with located(str(path), InvalidValueError):
        file = MappedFile(path)
        opening = FileSpan(file, 0, min(file.size, npy.HEADER_LIMIT)).read().tobytes()
        if opening.startswith(npy.MAGIC):
            return {path.stem: _npy_tensor(path, file, opening)}, {}
        parts, metadata = _header_parts(path, opening)
        text = metadata.pop(schema.KEY, None)
        entries = _reconcile({} if text is None else schema.parse(text), parts)
        is_replaced = not file.check()
    if is_replaced:  # the library may have read the header of the new file
        return read_header(path)
    # The library has checked that the arrays follow the header and each other without gaps.
    spans, start = {}, LENGTH_BYTES + int.from_bytes(opening[:LENGTH_BYTES], "little")
    for name, part in parts.items():
        spans[name] = FileSpan(file, start, bytes_in(part))
        start += spans[name].size
    tensors = {}
    for name, entry in entries.items():
        own = [spans[key] for key, _ in parts_of(name, entry)]
        read = partial(_assembled, entry, own, parts[name].dtype == entry.dtype)
        nbytes = sum(span.size for span in own)
        is_typed = not isinstance(entry, ArrayEntry) or entry.encoded
        tensors[name] = StoredTensor(
            name, path, entry.dtype, entry.shape, nbytes, read, is_typed, metadata, own[0]
        )
    return tensors, metadata
