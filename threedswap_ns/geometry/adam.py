"""Adam that touches only the rows that a picture showed."""

import math
from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from threedswap_ns.raster.kernel import Array, inlined, launch
from threedswap_ns.raster.lanes import ONE, Real

_MOMENTUM, _MEMORY = np.float32(0.9), np.float32(0.995)


@inlined
def _update(row: int, values: Array, grads: Array, moments: Array, row_rates: Array, rate: Real, floor: Real) -> None:
    if row_rates[row] > 0:
        last = values.shape[1]
        mean_bias = _MOMENTUM * moments[row, 0, last] + (ONE - _MOMENTUM)
        square_bias = _MEMORY * moments[row, 1, last] + (ONE - _MEMORY)
        moments[row, 0, last], moments[row, 1, last] = mean_bias, square_bias
        rate *= row_rates[row] * math.sqrt(square_bias) / mean_bias
        floor *= square_bias
        for k in range(last):
            grad = grads[row, k]
            mean = _MOMENTUM * moments[row, 0, k] + (ONE - _MOMENTUM) * grad
            square = _MEMORY * moments[row, 1, k] + (ONE - _MEMORY) * grad * grad
            moments[row, 0, k], moments[row, 1, k] = mean, square
            values[row, k] -= rate * mean / math.sqrt(square + floor)


class RowAdam:
    """Its state is plain tensors, so that rows can be added and removed with the surfels, and saved.

    Rows begin at different steps, and skip some. So a last column holds the moments of a gradient that is always one,
    which are each row's own corrections for bias.
    """

    def __init__(self, moments: Mapping[str, Float[Tensor, "rows 2 columns_and_one"]] | None = None) -> None:
        self.moments = dict(moments or {})

    def step(self, name: str, value: Tensor, row_rates: Float[Tensor, "rows"], rate: float, eps: float = 1e-13) -> None:
        """Move each row of `value` at `rate` times its own rate, and clear the gradient. A zero skips a row."""
        if value.grad is None or not value.numel():
            return
        rows = value.detach().view(len(row_rates), -1)
        if name not in self.moments:
            self.moments[name] = rows.new_zeros(len(rows), 2, rows.shape[1] + 1)
        launch(
            _update, len(rows), rows, value.grad.contiguous().view_as(rows), self.moments[name], row_rates, rate, eps**2
        )
        value.grad = None

    def prepend(self, count: int) -> None:
        """Make room for new first rows."""
        self.moments = {name: F.pad(moments, (0, 0, 0, 0, count, 0)) for name, moments in self.moments.items()}

    def take(self, rows: Int[Tensor, "kept"]) -> None:
        """Follow a change of the surfels to these rows of the old ones."""
        self.moments = {name: torch.index_select(moments, 0, rows) for name, moments in self.moments.items()}
