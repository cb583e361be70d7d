"""The images that a run trains on."""

from collections.abc import Iterator

import numpy as np

from threedswap_ns.capture.capture import Capture
from threedswap_ns.capture.photo import Photo


class TrainingImages:
    """The photos, until a swap begins. Then each step replaces one more with its edited view, and serves that."""

    def __init__(self, capture: Capture, seed: int) -> None:
        self._capture, self._seed = capture, seed
        self._edits: Iterator[Photo] | None = None
        self.replaced: dict[str, Photo] = {}

    def begin_swap(self, edits: Iterator[Photo]) -> None:
        self._edits = edits

    def next(self, step: int) -> Photo:
        """Each photo once in every pass, in an order that depends only on the step."""
        if self._edits is not None:
            edited = next(self._edits)
            self.replaced[edited.name] = edited
            return edited
        photos = self._capture.photos
        epoch, place = divmod(step, len(photos))
        return photos[np.random.default_rng([self._seed, epoch]).permutation(len(photos))[place]]
