def instruction_sets() -> tuple[str, ...]: ...
def prepare(
    source: tuple[int, ...], source_width: int, target_width: int, steps: tuple[object, ...], /
) -> bytes: ...
def convert(
    job: bytes,
    instruction_set: int,
    threads: int,
    source: object,
    target: object | None,
    rows: int,
    columns: int,
    seed: int,
    first_index: int,
    random: object | None,
    /,
) -> int: ...
def scale(
    job: bytes,
    instruction_set: int,
    threads: int,
    source: object,
    target: object,
    rows: int,
    columns: int,
    seed: int,
    first_index: int,
    random: object | None,
    blocks: tuple[object, ...],
    /,
) -> int: ...
def multiply(
    instruction_set: str,
    threads: int,
    unit: tuple[int, ...],
    schedule: tuple[int, ...],
    k: int,
    a: tuple[object, ...],
    b: tuple[object, ...],
    sums: object,
    tile: tuple[int, int],
    stop: bytearray,
    /,
) -> None: ...
