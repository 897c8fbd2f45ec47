"""A unit's product in C: vectorized across the columns of the result, on several threads."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from conversions import _native
from conversions._cast.plan import Array
from conversions.arithmetic._matmul.c_forms import factor_fields, schedule_fields, unit_fields
from conversions.arithmetic._matmul.problem import UnitProblem

_LANES = 64  # the most columns that are computed at once, whether they are there or not
# The larger a tile, the less copying.
_TILES = ((256, 256), (256, 128), (128, 128), (128, 64), (64, 64), (32, 64))
_TILES_A_THREAD = 4  # so that none is left working alone for long
_PRODUCTS_A_THREAD = 1 << 18  # fewer take less time than waking the thread
_SWAPPED = {"a_first": "b_first", "b_first": "a_first"}
_BRIEF = 1 << 20  # products that even the slowest unit finishes before Ctrl-C is missed


def run(problem: UnitProblem) -> Array:
    """The native engine."""
    result = np.array(problem.c, order="C")
    sums = result
    if _lanes_used(result.swapaxes(-1, -2)) < _lanes_used(result) / 2:
        order = _SWAPPED.get(problem.scale_order, problem.scale_order)
        problem = replace(problem, a=problem.b, b=problem.a, scale_order=order)
        sums = result.swapaxes(-1, -2)  # every unit treats a and b alike
    a, b = (factor_fields(x, problem.scales_in_unit) for x in (problem.a, problem.b))

    k = problem.a.values.shape[-1]
    work = _lanes_used(sums) * k
    threads = min(_native.threads(), 1 + work // _PRODUCTS_A_THREAD)
    tile = next((t for t in _TILES if _count(sums, *t) >= _TILES_A_THREAD * threads), _TILES[-1])
    instruction_set = _native.INSTRUCTION_SETS[_native.instruction_set]
    job = (unit_fields(problem), schedule_fields(problem), k, a, b, sums, tile)
    multiply = partial(_native._loops.multiply, instruction_set, threads, *job)
    # Only the main thread gets Ctrl-C. Once that has ended, as in `atexit`, no pool can start.
    main = threading.main_thread()
    if work > _BRIEF and threading.current_thread() is main and main.is_alive():
        _interruptibly(multiply)
    else:
        multiply(bytearray(1))
    return result


def _count(sums: Array, rows: int, columns: int) -> int:
    """How many tiles cover a batch of matrices."""
    m, n = sums.shape[-2:]
    return int(sums.size // (m * n) * -(-m // rows) * -(-n // columns))


def _lanes_used(sums: Array) -> int:
    return _count(sums, 1, _LANES) * _LANES


def _interruptibly(multiply: Callable[[bytearray], None]) -> None:
    """Wait in Python, where a signal can raise, and then tell the C threads to stop."""
    stop = bytearray(1)
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(multiply, stop).result()
        finally:
            stop[0] = 1
