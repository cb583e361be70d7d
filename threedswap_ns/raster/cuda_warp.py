"""What the threads of a warp do together. Numba's simulator has no warps, so there each thread is one of its own."""

from numba import cuda

from threedswap_ns.raster.cuda_launch import SIMULATED
from threedswap_ns.raster.hit import Reals
from threedswap_ns.raster.kernel import Array
from threedswap_ns.raster.lanes import ZERO, Real

WARP, WARP_WIDTH = (1, 1) if SIMULATED else (32, 8)
"""Its threads, and the width of their block of pixels."""
ALIGNMENT = None if SIMULATED else 16
"""In bytes, of shared memory that is read four floats at a time."""
_SUMMED = 24
"""How many values `add_from_warp` takes."""
_ALL = 0xFFFFFFFF
_device = cuda.jit(device=True, fastmath=True)

if SIMULATED:

    @_device
    def ballot(condition: bool) -> int:
        return int(condition)

    @_device
    def sync_warp() -> None:
        pass

    @_device
    def add_from_warp(grads: Array, i: int, values: Reals) -> None:
        for column in range(_SUMMED):
            cuda.atomic.add(grads, (i, column), values[column])

else:

    @_device
    def ballot(condition: bool) -> int:
        """A bit for each thread in which it holds."""
        return cuda.ballot_sync(_ALL, condition)

    @_device
    def sync_warp() -> None:
        cuda.syncwarp(_ALL)

    @_device
    def _fold(a: Real, b: Real, bit: int) -> Real:
        """Of two threads that differ in this bit, the first gets the sum of their `a`, and the second of their `b`."""
        second = (cuda.laneid & bit) != 0
        return (b if second else a) + cuda.shfl_xor_sync(_ALL, a if second else b, bit)

    @_device
    def _fold_eight(v: Reals) -> Real:
        first = _fold(_fold(v[0], v[1], 1), _fold(v[2], v[3], 1), 2)
        return _fold(first, _fold(_fold(v[4], v[5], 1), _fold(v[6], v[7], 1), 2), 4)

    @_device
    def add_from_warp(grads: Array, i: int, values: Reals) -> None:
        """Add each value's sum over the warp to row `i`. Thread k ends with the k-th, after one shuffle for each."""
        first = _fold(_fold_eight(values[0:8]), _fold_eight(values[8:16]), 8)
        total = _fold(first, _fold(_fold_eight(values[16:24]), ZERO, 8), 16)
        if total != ZERO:
            cuda.atomic.add(grads, (i, cuda.laneid), total)
