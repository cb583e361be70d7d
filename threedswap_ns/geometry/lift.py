"""From masks in photos to labels on surfels, which then agree in every view."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy import ndimage
from scipy.spatial import KDTree
from torch import Tensor

from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.render import Surfels, render

_GLIMPSE = 0.2
"""A surfel that adds less than this many pixels' worth to the masked views has not been seen."""
_CELLS, _CELLS_PER_RADIUS, _LEAST_SHARE = 40, 5, 0.05
"""Clusters are found on a grid of so many cells to each side, and one with a lesser share of the votes is dropped."""
_NEIGHBOURS = 5
"""The seen surfels that an unseen one takes its label from."""


@dataclass(frozen=True, eq=False)
class ObjectMask:
    """The object in one view."""

    camera: Camera
    mask: Float[Tensor, "h w"]
    trust: float = 1.0


def lift(surfels: Surfels, camera: Camera, images: Float[Tensor, "c h w"]) -> Float[Tensor, "c n"]:
    """For each image and surfel, the sum over pixels of the image times the surfel's share of the pixel."""
    labels = torch.zeros_like(surfels.opacities, requires_grad=True)
    with torch.enable_grad():
        mask = render(surfels.detach(), camera, labels=labels, sh_degree=0).mask
        return torch.stack([torch.autograd.grad(mask, labels, image, retain_graph=True)[0] for image in images])


def votes(surfels: Surfels, object_mask: ObjectMask) -> Float[Tensor, "2 n"]:
    """For and against each surfel's being on the object."""
    return object_mask.trust * lift(surfels, object_mask.camera, torch.stack([object_mask.mask, 1 - object_mask.mask]))


def verdicts(tally: Float[Tensor, "2 n"]) -> Float[Tensor, "2 n"]:
    """Which surfels are known to be on the object, and which are known not to be."""
    return (torch.stack([tally[0] > tally[1], tally[0] <= tally[1]]) & (tally.sum(0) > _GLIMPSE)).float()


def _in_main_clusters(points: Float[Tensor, "n 3"], support: Float[Tensor, "n"]) -> Bool[Tensor, "n"]:
    """Which points are joined to a fair share of the votes. Ground that was glimpsed through the object is not."""
    points, weights = points.cpu(), support.cpu().double() / support.sum().cpu()
    offsets = points - (weights @ points.double()).float()
    cell = float(weights @ offsets.norm(dim=-1).double()) / _CELLS_PER_RADIUS + 1e-9
    cells = ((offsets / cell).floor().long().clamp(-_CELLS, _CELLS) + _CELLS).numpy().T
    occupied = np.zeros((2 * _CELLS + 1,) * 3, bool)
    occupied[tuple(cells)] = True
    clusters = ndimage.label(occupied, np.ones((3, 3, 3)))[0][tuple(cells)]
    return torch.from_numpy(np.bincount(clusters, weights.numpy())[clusters] > _LEAST_SHARE).to(support.device)


def label_surfels(surfels: Surfels, object_masks: Sequence[ObjectMask]) -> Float[Tensor, "n"]:
    """One on the object and zero elsewhere. A surfel that no marked view shows follows its neighbours."""
    tally = torch.stack([votes(surfels, object_mask) for object_mask in object_masks]).sum(0)
    labels, others = verdicts(tally)
    known = (labels + others) > 0
    if _NEIGHBOURS <= known.sum() < len(known):
        points = surfels.means.detach()
        _, nearest = KDTree(points[known].cpu().numpy()).query(points[~known].cpu().numpy(), _NEIGHBOURS, workers=-1)
        labels[~known] = labels[known][torch.from_numpy(nearest)].mean(1).round()
    if (chosen := labels > 0).any():
        labels[chosen] = _in_main_clusters(surfels.means.detach()[chosen], tally[0, chosen]).float()
    return labels
