"""A run with its capture's cameras, and the finding of that capture again."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from threedswap_ns.capture.capture import Capture, Reader
from threedswap_ns.capture.frame import Frame
from threedswap_ns.capture.identity import same_photos, thumbnail
from threedswap_ns.capture.layouts import FEWEST_PHOTOS, read_layout
from threedswap_ns.capture.options import CaptureOptions
from threedswap_ns.errors import UserError
from threedswap_ns.progress import log
from threedswap_ns.training.state import RunState

_SAME_POSE = 1e-3
_LEARNED = "splits", "pose", "given_pose", "cutout"
"""What a run keeps of a frame when it reads its capture again."""
_RENDERED, _HALF_FITTED = 0.3, 0.8
"""The most by which a photo differs from its render, as `same_photos` measures it: when finished, and before."""


def _twins(old: Capture, new: Capture) -> dict[Frame, Frame]:
    """For the new frames that have one, the old frame with the same pose. Photos may have been renamed."""
    named = {frame.name: frame for frame in old.frames}
    tree = KDTree([frame.solved_pose.ravel() for frame in old.frames])
    twins = {}
    for frame, nearest in zip(new.frames, tree.query([frame.pose.ravel() for frame in new.frames])[1], strict=True):
        options = named.get(frame.name), old.frames[nearest]
        alike = (o for o in options if o and np.allclose(o.solved_pose, frame.pose, _SAME_POSE, _SAME_POSE))
        if twin := next(alike, None):
            twins[frame] = twin
    return twins


@dataclass(frozen=True, eq=False)
class SavedRun:
    state: RunState
    capture: Capture
    config: bytes | None = None
    """Its config.yml, for the runs that are made from it."""
    checkpoint: Path | None = None
    step: int = 0

    def _recognised(self, found: Capture) -> Capture | None:
        """With what the run has learned of it, if it is the run's own capture."""
        own = self.capture
        if not own.thumbnails:
            scene, some = self.state.scene.unedited(), found.sample()
            pairs = [(thumbnail(scene.render(f.camera(own.device)).rgb), thumbnail(f.read().rgb)) for f in some]
            return found if same_photos(pairs, _HALF_FITTED if self.state.fitting else _RENDERED) else None
        twins = _twins(own, found)
        if len(twins) < max(FEWEST_PHOTOS, min(len(own.frames), len(found.frames)) / 2):
            return None
        thumbnails = {new.name: own.thumbnails[old.name] for new, old in twins.items() if old.name in own.thumbnails}
        # A photo that was added since has no outline.
        added = {"splits": ()} if any(frame.cutout for frame in own.frames) else {}
        frames = [
            replace(frame, **{name: getattr(twins[frame], name) for name in _LEARNED} if frame in twins else added)
            for frame in found.frames
        ]
        found = replace(found, frames=frames, thumbnails=thumbnails)
        return found if thumbnails and found.has_photos else None

    def reopened(
        self, data: Path | None = None, options: CaptureOptions | None = None, read: Reader = read_layout
    ) -> SavedRun:
        """With its capture as that is now: at `data`, or else where it was, unless it is there no more."""
        own, settings = self.capture, self.state.settings
        if options not in (None, CaptureOptions(), own.options):
            raise UserError("The run was made with other dataparser options. Give it the same ones, or none.")
        elsewhere = data not in (None, own.data)
        try:
            found = Capture.read(data or own.data, own.device, own.options, read)
            capture = self._recognised(found.in_world(own.world).reduced(settings.photo_scale, settings.most_pixels))
            if capture is None:
                raise UserError(f"The run was made from another capture than {found.data}. Give `data` its own.")
        except UserError as error:
            if elsewhere:
                raise
            if not own.thumbnails:
                log.warning(f"the run has no cameras of its own, so an orbit stands in for them. {error}")
            return replace(self, capture=replace(own, trouble=str(error)))
        return replace(self, capture=capture)

    def with_cameras(self, read: Reader = read_layout) -> SavedRun:
        """A run of format 1 has to read its cameras from its capture."""
        return (
            self
            if self.capture.thumbnails or self.capture.listing or self.capture.trouble
            else self.reopened(read=read)
        )
