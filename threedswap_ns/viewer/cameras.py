"""From nerfstudio's cameras to ours."""

import torch
from nerfstudio.cameras.cameras import Cameras, CameraType

from threedswap_ns.errors import UserError
from threedswap_ns.raster.camera import Camera


def to_camera(camera: Cameras, device: torch.device | str) -> Camera:
    """One camera, without its lens distortion."""
    kind = CameraType(int(camera.camera_type))
    if kind != CameraType.PERSPECTIVE:
        raise UserError(f"Surfels cannot be drawn for a camera of type {kind.name}. Use a perspective camera.")
    fx, fy, cx, cy = (float(value) for value in (camera.fx, camera.fy, camera.cx, camera.cy))
    pose = camera.camera_to_worlds.view(3, 4)
    return Camera.from_pose(pose, fx, fy, cx, cy, int(camera.width), int(camera.height), device)
