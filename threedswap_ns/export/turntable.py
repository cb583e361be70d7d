"""Circle the object."""

import math
from collections.abc import Sequence
from pathlib import Path

import imageio_ffmpeg
import torch

from threedswap_ns.raster.camera import Camera
from threedswap_ns.texture.scene import Scene


def orbit(scene: Scene, start: Camera, count: int) -> list[Camera]:
    """Cameras at the height and distance of `start`, all round the object."""
    centre = (scene.bound.means.amin(0) + scene.bound.means.amax(0)) / 2
    x, y, z = (start.position - centre).tolist()
    turns = (math.atan2(y, x) + 2 * math.pi * index / count for index in range(count))
    eyes = (
        centre + centre.new_tensor([math.hypot(x, y) * math.cos(turn), math.hypot(x, y) * math.sin(turn), z])
        for turn in turns
    )
    return [Camera.look_at(eye, centre, focal=start.fx, width=start.width, height=start.height) for eye in eyes]


def write_turntable(scenes: Sequence[Scene], start: Camera, path: Path, frames: int = 120) -> None:
    """A video of the scenes side by side."""
    video = imageio_ffmpeg.write_frames(path.resolve(), (start.width * len(scenes), start.height), fps=30, quality=7)
    video.send(None)
    for camera in orbit(scenes[0], start, frames):
        frame = torch.cat([scene.render(camera).rgb for scene in scenes], 1)
        video.send(frame.clamp(0, 1).mul(255).round().byte().contiguous().cpu().numpy())
    video.close()
