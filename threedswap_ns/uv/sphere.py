"""Texture-GS's UV map: a learned φ from the surface to the unit sphere, stored as the six sides of a cube."""

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from numpy import ndarray
from torch import Tensor, nn

from threedswap_ns.progress import Progress
from threedswap_ns.uv.mesh import Mesh, Surface

_WIDTH, _BATCH, _RATE, _STEPS = 128, 1024, 3e-3, 1500
"""The networks' width, the points in a step, Adam's first rate, and its steps."""
_GRID_SIDES, _FEATURES = (4, 8, 16), 4
_INPUT_GAIN, _FIRST_RADIUS = 3, 0.5
"""Inputs are scaled by the first, to reach the activations' bends. φ⁻¹ starts as a sphere of the second."""
_LEAST_OUTWARD = 0.1
"""Bounds the projection onto a side, for the corner of a face that φ stretches round the sphere."""
# Right, down and outward for each side, seen from outside: -X, -Y, +X, +Y, +Z, -Z.
_SIDES = np.array(
    [
        [[0, -1, 0], [0, 0, -1], [-1, 0, 0]],
        [[1, 0, 0], [0, 0, -1], [0, -1, 0]],
        [[0, 1, 0], [0, 0, -1], [1, 0, 0]],
        [[-1, 0, 0], [0, 0, -1], [0, 1, 0]],
        [[1, 0, 0], [0, -1, 0], [0, 0, 1]],
        [[1, 0, 0], [0, 1, 0], [0, 0, -1]],
    ],
    float,
)


def _mlp(inputs: int) -> nn.Sequential:
    """It starts at zero."""
    last = nn.Linear(_WIDTH, 3)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    hidden = (layer for size in (inputs, _WIDTH, _WIDTH) for layer in (nn.Linear(size, _WIDTH), nn.SiLU()))
    return nn.Sequential(*hidden, last)


class SphereMap(nn.Module):
    """φ has no positional encoding, which keeps it continuous. φ⁻¹ reads small grids of features."""

    def __init__(self) -> None:
        super().__init__()
        self.outward, self.inward = _mlp(3), _mlp(3 + len(_GRID_SIDES) * _FEATURES)
        self.grids = nn.ParameterList(torch.zeros(1, _FEATURES, side, side, side) for side in _GRID_SIDES)

    def forward(self, points: Float[Tensor, "n 3"]) -> Float[Tensor, "n 3"]:
        return F.normalize(points + self.outward(_INPUT_GAIN * points), dim=-1)

    def inverse(self, directions: Float[Tensor, "n 3"]) -> Float[Tensor, "n 3"]:
        where = directions[None, None, None]
        features = [F.grid_sample(grid, where, align_corners=True)[0, :, 0, 0].T for grid in self.grids]
        return _FIRST_RADIUS * directions + self.inward(torch.cat([_INPUT_GAIN * directions, *features], -1))


def learn_sphere_map(
    points: Float[Tensor, "n 3"], areas: Float[Tensor, "n"], steps: int, progress: Progress
) -> SphereMap:
    """Texture-GS's two cycle losses and its Chamfer loss, on points of a surface inside the unit ball."""
    phi = SphereMap()
    optimizer = torch.optim.Adam(phi.parameters(), _RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(steps):
        progress("Learning the sphere map", step / steps)
        x, u = points[torch.multinomial(areas, _BATCH, replacement=True)], F.normalize(torch.randn(_BATCH, 3), dim=-1)
        back = phi.inverse(u)
        distances = torch.cdist(back.detach(), x)
        chamfer = (back - x[distances.argmin(1)]).norm(dim=-1) + (back[distances.argmin(0)] - x).norm(dim=-1)
        loss = ((x - phi.inverse(phi(x))).norm(dim=-1) + (u - phi(back)).norm(dim=-1) + chamfer).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return phi


def unwrap_sphere(
    mesh: Mesh, texel: float, gutter: float, progress: Progress, steps: int = _STEPS
) -> tuple[Surface, int]:
    """The surface and its texture's side. `texel` and `gutter`, the margin round each side, are world lengths."""
    centre = np.average(mesh.centres, 0, mesh.areas)
    radius = np.linalg.norm(mesh.vertices - centre, axis=1).max()

    def inside(points: Float[ndarray, "n 3"]) -> Float[Tensor, "n 3"]:
        return torch.from_numpy((points - centre) / radius).float()

    with torch.enable_grad():
        phi = learn_sphere_map(inside(mesh.centres), torch.from_numpy(mesh.areas), steps, progress)
    directions = phi(inside(mesh.vertices)).numpy(force=True)[mesh.faces]
    sides = (directions.sum(1) @ _SIDES[:, 2].T).argmax(1)
    local = directions @ _SIDES[sides].transpose(0, 2, 1)
    half = np.sqrt(mesh.areas.sum() / 6) / 2
    cell = 2 * (half + 2 * gutter)
    offsets = (local[..., :2] / np.maximum(local[..., 2:], _LEAST_OUTWARD) * half).clip(-half - gutter, half + gutter)
    uvs = (offsets / cell + 0.5 + np.stack([sides % 3, sides // 3], -1)[:, None]) / 3
    return Surface(mesh.vertices, mesh.faces, uvs, sides), 64 * int(np.ceil(3 * cell / texel / 64))
