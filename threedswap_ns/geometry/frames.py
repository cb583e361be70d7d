"""Between surfels' quaternions and their axes."""

import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from torch import Tensor

from threedswap_ns.raster.harmonics import rgb_to_sh
from threedswap_ns.raster.render import Surfels


def to_frames(quats: Float[Tensor, "n 4"]) -> Float[Tensor, "n 3 3"]:
    """Rotation matrices, whose columns are the two axes and the normal."""
    return torch.from_numpy(Rotation.from_quat(quats.numpy(force=True), scalar_first=True).as_matrix()).to(quats)


def to_quats(frames: Float[Tensor, "n 3 3"]) -> Float[Tensor, "n 4"]:
    """Only the first two columns are read, so a frame's handedness does not matter."""
    u, v, _ = frames.double().unbind(-1)
    matrices = torch.stack([u, v, torch.linalg.cross(u, v)], -1).numpy(force=True)
    return torch.from_numpy(Rotation.from_matrix(matrices).as_quat(scalar_first=True)).to(frames)


def principal_frames(covariances: Float[Tensor, "n 3 3"]) -> tuple[Float[Tensor, "n 3 3"], Float[Tensor, "n 2"]]:
    """Frames whose axes are the two widest directions, and the standard deviations along those."""
    variances, directions = torch.linalg.eigh(covariances.double().cpu())
    return directions.flip(-1).to(covariances), variances.flip(-1)[:, :2].clamp(min=1e-20).sqrt().to(covariances)


def make_surfels(
    means: Float[Tensor, "n 3"],
    frames: Float[Tensor, "n 3 3"],
    deviations: Float[Tensor, "n 2"],
    opacity: float,
    colors: Float[Tensor, "n 3"],
    sh_degree: int,
) -> Surfels:
    """Surfels that look the same from every side."""
    opacities, rest = (
        torch.full_like(means[:, 0], opacity).logit(),
        means.new_zeros(len(means), (sh_degree + 1) ** 2 - 1, 3),
    )
    return Surfels(means, to_quats(frames), deviations.log(), opacities, rgb_to_sh(colors), rest)
