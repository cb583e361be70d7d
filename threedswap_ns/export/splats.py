"""The scene as plain 3D Gaussians, which any splat viewer draws.

A Gaussian has one colour, so each of the object's surfels is split as finely as the texture round it needs.
"""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from threedswap_ns.geometry.frames import to_frames
from threedswap_ns.raster.harmonics import DC, harmonics_toward, rgb_to_sh
from threedswap_ns.raster.render import Surfels
from threedswap_ns.shading.directions import spread_evenly
from threedswap_ns.texture.scene import PlainScene, Scene
from threedswap_ns.uv.binding import bind_surfels

MOST_SPLATS = 1_000_000
"""On the object."""
_THINNESS = math.log(1e-3)
_TOLERANCE = 0.012
"""The deviation of the texture within a splat that is not worth splitting for."""
_COARSENING = 0.95
"""The factor by which all the divisions shrink until the splats are few enough."""
_SMALLEST = 1.4
"""The least side of a part of a face, in texels."""
_VIEWER_BLUR = 0.75
"""In texels: the deviation that a splat viewer adds to every Gaussian, at about the distance of the photos."""
_LEAD = 1.3
"""How many deviations toward the camera from its centre a splat shows, because nearer ones cover the rest."""
_RING_SHARE, _TURN = 0.35, 1.25
"""How much of a splat's colour comes from that far round it: in the mean, and along the line of sight."""
_CIRCLE = torch.tensor([[math.cos(turn * math.pi / 3), math.sin(turn * math.pi / 3)] for turn in range(6)])
_LINEAR = math.sqrt(3) * float(DC)
"""The size of the harmonics of degree 1."""
_SHEEN_VIEWS, _SHEEN_DAMPING = 64, 0.05
_RINGS = 0.5, 1.2, 2.0
"""In deviations: where round a surfel the texture is sampled for detail."""


def _ring(
    scene: Scene, maps: Float[Tensor, "n 2 4"], centres: Float[Tensor, "n 3"], axes: Float[Tensor, "n 3 2"]
) -> Float[Tensor, "6 n 3"]:
    """The texture at six points on each ellipse."""
    return torch.stack([scene.colors_at(centres + (axes * point).sum(-1), maps) for point in _CIRCLE.to(axes)])


def _divisions(scene: Scene, bound: Surfels, most: int) -> Int[Tensor, "f"]:
    """Into how many parts each face's sides are cut."""
    axes = to_frames(bound.quats)[..., :2] * bound.scales.exp()[:, None]
    around = torch.cat([_ring(scene, scene.uv_maps, bound.means, axes * reach) for reach in _RINGS])
    wanted = around.var(0).mean(1).sqrt() / _TOLERANCE
    finest = (torch.from_numpy(scene.surface.areas).to(wanted).sqrt() / (_SMALLEST * scene.texels.width)).round()
    wanted = torch.minimum(wanted.nan_to_num(), finest)
    while wanted.ceil().clamp(min=1).square().sum() > max(most, len(bound)):
        wanted *= _COARSENING
    return wanted.ceil().clamp(min=1).long()


def _part_centres(divisions: int) -> Float[Tensor, "divisions*divisions 3"]:
    """Of the equal triangles that a face is cut into, as weights of its corners."""
    pairs = [
        (i + shift, j + shift)
        for shift, rows in ((1 / 3, divisions), (2 / 3, divisions - 1))
        for i in range(rows)
        for j in range(rows - i)
    ]
    return torch.tensor([(a, b, divisions - a - b) for a, b in pairs]) / divisions


def _split(scene: Scene, bound: Surfels, faces: Int[Tensor, "n"], divisions: int) -> Surfels:
    """Those faces' surfels, each as `divisions` squared smaller ones."""
    parents, rows = bound[faces], torch.arange(len(faces), device=faces.device).repeat_interleave(divisions**2)
    corners = torch.from_numpy(scene.surface.corners).to(bound.means)[faces]
    means, maps = (_part_centres(divisions).to(corners) @ corners).flatten(0, 1), scene.uv_maps[faces[rows]]
    parts, planes = parents[rows], to_frames(parents.quats)[rows, :, :2]
    scales = parts.scales - math.log(divisions)

    leads = _LEAD * (scales.exp().square() + (_VIEWER_BLUR * scene.texels.width) ** 2).sqrt()
    ring = _ring(scene, maps, means, planes * leads[:, None])
    colors = scene.colors_at(means, maps).lerp(ring.mean(0), _RING_SHARE)
    if parts.features_rest.shape[1]:
        # Which side of a splat shows depends on the view, so its harmonics turn it toward the colour on that side.
        x, y, z = (_TURN * planes @ torch.einsum("pnc,pa->nac", ring, _CIRCLE.to(ring) / 3)).unbind(1)
        parts.features_rest[:, :3] += torch.stack([-y, z, -x], 1) / _LINEAR
    return replace(parts, means=means, scales=scales, features_dc=parts.features_dc + rgb_to_sh(colors))


def _with_sheen(scene: Scene, tiles: Surfels) -> Surfels:
    """With harmonics that are fitted to a material's shine. Those of degree 0 hold only what adds to the texture."""
    tiles = replace(tiles, features_dc=torch.zeros_like(tiles.means))
    if scene.coat is None:
        return tiles
    views, uvs = (
        spread_evenly(_SHEEN_VIEWS).to(tiles.means),
        torch.from_numpy(scene.surface.uvs.mean(1)).to(tiles.means),
    )
    sheen = scene.coat.sheen(uvs, tiles.means, views)
    normals = F.normalize(torch.from_numpy(scene.surface.area_vectors).to(uvs), dim=-1)
    weights, terms = (normals @ views.T).clamp(min=0).sqrt(), harmonics_toward(-views, tiles.sh_degree)
    gram = (weights @ (terms[:, :, None] * terms[:, None]).flatten(1)).view(len(uvs), terms.shape[1], -1)
    found = torch.linalg.solve(
        gram + _SHEEN_DAMPING * torch.eye(terms.shape[1]).to(gram), terms.T @ (weights[..., None] * sheen)
    )
    return replace(tiles, features_dc=found[:, 0], features_rest=tiles.features_rest + found[:, 1:])


def _object_splats(scene: Scene, most: int) -> list[Surfels]:
    """They tile the faces. The fitted surfels have drifted and grown, and their parts would leave gaps and blur."""
    tiles = bind_surfels(scene.surface, 0)[0].to(scene.texture.device)
    harmonics = scene.drawn.features_rest[: len(tiles)].detach() * scene.view_dependent
    # Overlapping surfels show a blend of their harmonics. A tile would show its own alone, and look speckled.
    around = scene.surface.incidence.T @ scene.surface.incidence
    blended = around @ harmonics.flatten(1).cpu().numpy() / around.sum(1)[:, None]
    bound = replace(tiles, features_rest=torch.from_numpy(blended).to(harmonics).view_as(harmonics))
    bound = _with_sheen(scene, bound)
    divisions = _divisions(scene, bound, most)
    return [_split(scene, bound, (divisions == n).nonzero()[:, 0], n) for n in divisions.unique().tolist()]


def splat_parameters(scene: PlainScene, most: int = MOST_SPLATS) -> dict[str, Tensor]:
    """Splatfacto's six parameters, by its names."""
    groups = [scene.surfels.detach()]
    if isinstance(scene, Scene):
        groups = [*_object_splats(scene, most), groups[0][len(scene.uv_maps) :]]
    joined = {name: torch.cat([getattr(group, name) for group in groups]) for name in vars(groups[0])}
    scales = torch.cat([joined["scales"], joined["scales"].amin(1, keepdim=True) + _THINNESS], 1)
    quats = F.normalize(joined["quats"], dim=-1)
    return joined | {"scales": scales, "quats": quats, "opacities": joined["opacities"][:, None]}


def splat_ply(scene: PlainScene) -> bytes:
    """In the layout of the original 3DGS code, and in the scene's frame, where z is up."""
    splats = splat_parameters(scene)
    numbered = {
        "f_dc": splats["features_dc"],
        "f_rest": splats["features_rest"].mT.flatten(1),
        "opacity": splats["opacities"],
        "scale": splats["scales"],
        "rot": splats["quats"],
    }
    names = ["x", "y", "z", "nx", "ny", "nz"]
    for name, values in numbered.items():
        names += [name] if name == "opacity" else [f"{name}_{index}" for index in range(values.shape[1])]
    table = torch.cat([splats["means"], torch.zeros_like(splats["means"]), *numbered.values()], 1)
    rows = table[table.sum(1).isfinite()].cpu().numpy().astype("<f4", copy=False)
    header = ["ply", "format binary_little_endian 1.0", "comment Vertical Axis: z", f"element vertex {len(rows)}"]
    return "\n".join([*header, *(f"property float {name}" for name in names), "end_header\n"]).encode() + rows.data
