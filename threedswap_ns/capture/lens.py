"""A frame's camera, made to fit its photo's file as that is shown: upright, and at its own size."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from threedswap_ns.errors import UserError
from threedswap_ns.images import same_shape

_FISHEYE = {"OPENCV_FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE"}
_PERSPECTIVE = {"OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL", "PERSPECTIVE"}
_TERMS = "k1", "k2", "k3", "k4", "p1", "p2"
_QUARTER_TURN = np.array([[0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


def refuse_model(name: str) -> UserError:
    return UserError(
        f"The capture's camera model, {name}, cannot be drawn. Make perspective photos of it first, as "
        "COLMAP's image_undistorter does."
    )


def _focal_length(values: Mapping[str, Any], axis: str, side: float) -> float | None:
    if f"fl_{axis}" in values:
        return float(values[f"fl_{axis}"])
    if f"{axis}_fov" in values:
        return side / 2 / math.tan(math.radians(float(values[f"{axis}_fov"])) / 2)
    if f"camera_angle_{axis}" in values:
        return side / 2 / math.tan(float(values[f"camera_angle_{axis}"]) / 2)
    return None


@dataclass(frozen=True)
class Lens:
    fx: float
    fy: float
    cx: float
    cy: float
    width: float
    height: float
    terms: tuple[float, ...]
    """k1, k2, k3, k4, p1 and p2."""
    fisheye: bool

    @staticmethod
    def of(values: Mapping[str, Any], size: tuple[int, int]) -> Lens:
        """From a frame's intrinsics. `size` stands where they give none."""
        model = str(values.get("camera_model", "OPENCV_FISHEYE" if values.get("is_fisheye") else "OPENCV")).upper()
        if model not in _FISHEYE | _PERSPECTIVE:
            raise refuse_model(model)
        width, height = float(values.get("w", size[0])), float(values.get("h", size[1]))
        fx, fy = _focal_length(values, "x", width), _focal_length(values, "y", height)
        if fx is None and fy is None:
            raise ValueError("it has no fl_x or camera_angle_x")
        fx, fy = (fy if fx is None else fx), (fx if fy is None else fy)
        assert fx is not None and fy is not None
        terms = tuple(map(float, values.get("distortion_params") or [values.get(name, 0) for name in _TERMS]))
        cx, cy = float(values.get("cx", width / 2)), float(values.get("cy", height / 2))
        if not np.isfinite([fx, fy, cx, cy, width, height, *terms]).all() or min(fx, fy, width, height) <= 0:
            raise ValueError("its size and focal lengths must be above zero, and all its numbers finite")
        if len(terms) != len(_TERMS):
            raise ValueError(f"distortion_params must be {', '.join(_TERMS)}")
        return Lens(fx, fy, cx, cy, width, height, terms, model in _FISHEYE)

    @property
    def size(self) -> tuple[int, int]:
        return round(self.width), round(self.height)

    @property
    def pinhole(self) -> bool:
        return not self.fisheye and not any(self.terms)

    def fits(self, size: tuple[int, int]) -> bool:
        return same_shape((self.width, self.height), size)

    def resized(self, width: int, height: int) -> Lens:
        x, y = width / self.width, height / self.height
        return replace(self, fx=self.fx * x, fy=self.fy * y, cx=self.cx * x, cy=self.cy * y, width=width, height=height)

    def cropped(self, left: int, top: int, right: int, bottom: int) -> Lens:
        return replace(self, cx=self.cx - left, cy=self.cy - top, width=right - left, height=bottom - top)

    def turned(self, turns: int) -> Lens:
        """For the photo after so many quarter turns anticlockwise."""
        if not turns:
            return self
        *radial, p1, p2 = self.terms
        size, terms = (self.height, self.width), (*radial, -p2, p1)
        return Lens(self.fy, self.fx, self.cy, self.width - self.cx, *size, terms, self.fisheye).turned(turns - 1)


def turned_pose(pose: Float[np.ndarray, "3 4"], turns: int) -> Float[np.ndarray, "3 4"]:
    """The pose that goes with `Lens.turned`."""
    return pose @ np.linalg.matrix_power(_QUARTER_TURN, turns)
