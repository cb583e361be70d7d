"""A pinhole camera."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Camera:
    """OpenCV's convention: x right, y down, z forward, and the first pixel's centre at (0.5, 0.5)."""

    viewmat: Float[Tensor, "4 4"]
    """World to camera."""
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int

    @staticmethod
    def from_pose(
        pose: Float[Tensor, "3 4"],
        fx: float,
        fy: float,
        cx: float,
        cy: float,
        width: int,
        height: int,
        device: torch.device | str = "cpu",
    ) -> Camera:
        """From a camera-to-world matrix with x right, y up and z backward, as in nerfstudio, Blender and OpenGL."""
        matrix = torch.eye(4, dtype=torch.float64)
        matrix[:3] = pose.cpu() * torch.tensor([1, -1, -1, 1])
        return Camera(matrix.inverse().contiguous().to(device, torch.float32), fx, fy, cx, cy, width, height)

    @staticmethod
    def look_at(
        eye: Float[Tensor, "3"], target: Float[Tensor, "3"], *, focal: float, width: int, height: int
    ) -> Camera:
        """A centred camera at `eye` that is upright in a z-up world."""
        forward = torch.nn.functional.normalize(target - eye, dim=0)
        up = eye.new_tensor([0.0, 0.0, 1.0] if abs(forward[2]) < 0.999 else [0.0, 1.0, 0.0])
        right = torch.nn.functional.normalize(torch.linalg.cross(forward, up), dim=0)
        viewmat = torch.eye(4, dtype=eye.dtype, device=eye.device)
        viewmat[:3, :3] = torch.stack([right, torch.linalg.cross(forward, right), forward])
        viewmat[:3, 3] = -viewmat[:3, :3] @ eye
        return Camera(viewmat, focal, focal, width / 2, height / 2, width, height)

    @property
    def rotation(self) -> Float[Tensor, "3 3"]:
        """Its rows are the camera's right, down and forward directions in the world."""
        return self.viewmat[:3, :3]

    @property
    def position(self) -> Float[Tensor, "3"]:
        return -self.viewmat[:3, 3] @ self.rotation

    @property
    def pose(self) -> Float[Tensor, "3 4"]:
        """As `from_pose` takes it."""
        return torch.cat([self.rotation.T * self.viewmat.new_tensor([1, -1, -1]), self.position[:, None]], 1)

    def to(self, device: torch.device) -> Camera:
        return replace(self, viewmat=self.viewmat.to(device))

    def resized(self, width: int, height: int) -> Camera:
        """The same view with other pixels."""
        x, y = width / self.width, height / self.height
        return Camera(self.viewmat, self.fx * x, self.fy * y, self.cx * x, self.cy * y, width, height)

    def cropped(self, left: int, top: int, right: int, bottom: int) -> Camera:
        return replace(self, cx=self.cx - left, cy=self.cy - top, width=right - left, height=bottom - top)

    def project(self, points: Float[Tensor, "*n 3"]) -> tuple[Float[Tensor, "*n 2"], Float[Tensor, "*n"]]:
        """Pixel coordinates (x, y) and depths of world points."""
        x, y, z = (points @ self.rotation.T + self.viewmat[:3, 3]).unbind(-1)
        return torch.stack([x / z * self.fx + self.cx, y / z * self.fy + self.cy], -1), z

    def box_round(self, points: Float[Tensor, "n 3"], margin: int) -> tuple[int, int, int, int]:
        """The left, top, right and bottom of the pixels round some points. Never empty."""
        pixels, depths = self.project(points)
        size = pixels.new_tensor([self.width, self.height])
        if depths.min() <= 0:
            return 0, 0, self.width, self.height
        low = (pixels.amin(0) - margin).clamp(0 * size, size - 1)
        left, top, right, bottom = torch.cat([low, (pixels.amax(0) + margin).clamp(low + 1, size)]).int().tolist()
        return left, top, right, bottom

    def bounds_of(self, points: Float[Tensor, "n 3"], strays: float) -> Float[Tensor, "2 2"] | None:
        """The least and greatest pixel coordinates of those ahead, less that share at each end. None if few are."""
        pixels, depths = self.project(points)
        pixels = pixels[depths > 0]
        return pixels.quantile(pixels.new_tensor([strays, 1 - strays]), dim=0) if len(pixels) > 1 else None

    def rays(self) -> Float[Tensor, "h w 3"]:
        """World directions through the pixels' centres, scaled to a depth of one."""
        x = (torch.arange(self.width).to(self.viewmat) + 0.5 - self.cx) / self.fx
        y = (torch.arange(self.height).to(self.viewmat) + 0.5 - self.cy) / self.fy
        right, down, forward = self.rotation
        return x[None, :, None] * right + (y[:, None, None] * down + forward)

    def unproject(self, depth: Float[Tensor, "h w"]) -> Float[Tensor, "h w 3"]:
        """The world point behind each pixel."""
        return self.position + self.rays() * depth[..., None]
