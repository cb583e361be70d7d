"""Choose another object by clicking on it."""

from collections.abc import Sequence
from itertools import count

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.errors import UserError
from threedswap_ns.geometry.lift import ObjectMask
from threedswap_ns.geometry.poses import look_up
from threedswap_ns.geometry.segment import Prompt, Segmenter
from threedswap_ns.geometry.select import Seed
from threedswap_ns.texture.scene import PlainScene
from threedswap_ns.training.job import Job, Order
from threedswap_ns.viewer.subject import Subject
from threedswap_ns.viewer.worker import Task

_TRIED_PHOTOS = 8
_DEPTH_SLACK = 0.04
"""The share of its depth by which a point may be off a photo's surface and count as seen."""
_SHOW_EVERY = 25


def seed_at_points(
    segmenter: Segmenter,
    photos: Sequence[Photo],
    scene: PlainScene,
    eye: Float[Tensor, "3"],
    points: Float[Tensor, "n 3"],
) -> Seed:
    """What SAM finds at the points, in the photo that sees most of them from about where `eye` does."""
    centre = points.mean(0)

    def likeness(photo: Photo) -> float:
        in_frame = look_up(photo.camera, points.new_zeros(1, 1, 1), points)[2].float().mean()
        return float(2 * in_frame + F.cosine_similarity(photo.camera.position - centre, eye - centre, dim=0))

    options = []
    for photo in sorted(photos, key=likeness, reverse=True)[:_TRIED_PHOTOS]:
        found, depths, inside = look_up(photo.camera, scene.render(photo.camera).depth[None], points)
        options.append((photo, points[inside & ((found[:, 0] - depths).abs() < _DEPTH_SLACK * depths)]))
        if len(options[-1][1]) == len(points):
            break
    photo, seen = max(options, key=lambda option: len(option[1]))
    if not len(seen):
        raise UserError("No photo shows that point clearly. Click another part of the object.")
    prompt = Prompt(
        photo.camera.project(seen)[0], torch.ones_like(seen[:, 0], dtype=torch.bool), several=len(seen) == 1
    )
    masks, confidence = segmenter.look(photo.rgb)(prompt)
    # SAM offers a detail, a part and a whole. A click usually means the whole, unless that is most of the photo.
    shares = masks.float().mean((1, 2))
    mask = masks[(confidence**2 * shares.sqrt() * (1 - shares) ** 2).argmax()]
    if not mask.any():
        raise UserError("Nothing was found there. Click another part of the object.")
    return photo, mask.float()


def texture_again(subject: Subject, scene: PlainScene, object_masks: Sequence[ObjectMask], task: Task) -> PlainScene:
    """The run's last stage once more, for the masked object."""
    job = Job(subject.capture, subject.with_scene(scene), Order(object_masks=object_masks))
    for step in count(1):
        job.step(task)
        if job.finished:
            break
        if step % _SHOW_EVERY == 0:
            task.show(job.scene())
    return job.scene()
