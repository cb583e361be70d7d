"""The scene's coordinates: upright, centred and scaled as nerfstudio's parsers would have them."""

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from threedswap_ns.capture.options import CaptureOptions

Poses = Float[np.ndarray, "n 3 4"]
"""Camera to world, with x right, y up and z backward."""
Similarity = Float[np.ndarray, "4 4"]
"""A rotation, a uniform scale and a shift."""

_WIDE_PAN = 0.17
"""Cameras whose right directions spread this much, about 10°, give the vertical by themselves."""


def _focus(poses: Poses) -> Float[np.ndarray, "3"]:
    """The point nearest to the axes of the cameras that have it in front of them."""
    eyes, axes = poses[:, :, 3], -poses[:, :, 2]
    point, before = eyes.mean(0), len(poses) + 1
    while 1 < (facing := ((point - eyes) * axes).sum(1) > 0).sum() < before:
        eyes, axes, before = eyes[facing], axes[facing], facing.sum()
        across = np.eye(3) - axes[:, :, None] * axes[:, None]
        point = np.linalg.lstsq(across.sum(0), np.einsum("nij,nj->i", across, eyes), rcond=None)[0]
    return point


def _principal_turn(poses: Poses) -> Float[np.ndarray, "3 3"]:
    # The signs of the axes are the solver's, so it must be the one that nerfstudio uses.
    offsets = torch.from_numpy(poses[:, :, 3] - poses[:, :, 3].mean(0)).float()
    turn = torch.linalg.eigh(offsets.T @ offsets)[1].flip(-1).double().numpy()
    turn[:, 2] *= np.sign(np.linalg.det(turn))
    return turn * [[1], [-1], [-1]] if turn[2] @ poses[:, :, 1].mean(0) < 0 else turn


def _upright_turn(poses: Poses, method: str) -> Float[np.ndarray, "3 3"]:
    if method == "pca":
        return _principal_turn(poses)
    if method not in ("up", "vertical", "none"):
        raise ValueError(f"{method!r} is no way to turn it upright")
    up = poses[:, :, 1].mean(0)
    if method == "none" or np.linalg.norm(up) < 1e-9:
        return np.eye(3)
    if method == "vertical":
        _, spreads, (right, _, level) = np.linalg.svd(poses[:, :, 0], full_matrices=False)
        panned = spreads[1] > _WIDE_PAN * np.sqrt(len(poses))
        up = level * np.sign(level @ up) if panned else up - right * (right @ up)
    return Rotation.align_vectors([0, 0, 1], up)[0].as_matrix()


def find_world(poses: Poses, options: CaptureOptions, orientation: str | None = None) -> Similarity:
    """From the poses' coordinates to the scene's. `orientation` is the capture's own choice of method."""
    eyes, turning = poses[:, :, 3], options.layout not in ("blender", "instant-ngp")
    turn = _upright_turn(poses, (turning and orientation) or options.orientation_method)
    centre = _focus(poses) if options.center_method == "focus" else eyes.mean(0) * (options.center_method == "poses")
    scale = options.scale_factor / (np.abs((eyes - centre) @ turn.T).max() if options.auto_scale_poses else 1)
    return np.vstack([scale * np.column_stack([turn, -turn @ centre]), [0, 0, 0, 1]])


def scale_of(similarity: Similarity) -> float:
    return float(np.linalg.norm(similarity[:3, 0]))


def moved_poses(poses: Float[np.ndarray, "*n 3 4"], similarity: Similarity) -> Float[np.ndarray, "*n 3 4"]:
    moved = similarity[:3, :3] @ poses
    moved[..., :3] /= scale_of(similarity)
    moved[..., 3] += similarity[:3, 3]
    return moved
