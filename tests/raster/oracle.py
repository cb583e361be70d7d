"""The rasteriser's definition in plain float64 torch: every ray against every surfel, in world space."""

import torch
import torch.nn.functional as F
from gsplat.cuda._torch_impl import _quat_to_rotmat, _spherical_harmonics

from threedswap_ns.raster import layout


def _pyramid(texture):
    levels = [texture.permute(2, 0, 1)[None]]
    while levels[-1].shape[-1] % 2 == 0 and levels[-1].shape[-1] >= 32:
        levels.append(F.avg_pool2d(levels[-1], 2))
    return levels


def _look_up(level, place):
    """The colours, and how far each place is from where their slope jumps."""
    colors = F.grid_sample(level, place[None] * 2 - 1, padding_mode="border", align_corners=False)[0].permute(1, 2, 0)
    cell = (place.detach() * level.shape[-1] - 0.5) % 1
    return colors, torch.minimum(cell, 1 - cell).amin(-1) * 4


def oracle(surfels, camera, uv_maps, texture, labels, reach):
    """The planes of the picture, and for each pixel how far it is from the nearest threshold."""
    means, quats, scales, opacities, dc, rest = (value.double() for value in vars(surfels).values())
    viewmat, uv_maps, labels = camera.viewmat.double(), uv_maps.double(), labels.double()
    rotation, eye = viewmat[:3, :3], -viewmat[:3, 3] @ viewmat[:3, :3]
    y, x = torch.meshgrid(torch.arange(camera.height) + 0.5, torch.arange(camera.width) + 0.5, indexing="ij")
    x, y = x.double(), y.double()
    rays = torch.stack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, torch.ones_like(x)], -1) @ rotation
    frames, local, levels = _quat_to_rotmat(quats), (means - eye) @ rotation.T, _pyramid(texture.double())
    textured = torch.arange(len(means)) < len(uv_maps)
    coefficients = torch.cat([(dc * ~textured[:, None])[:, None], rest], 1)
    harmonics = _spherical_harmonics(round(coefficients.shape[1] ** 0.5) - 1, means - eye, coefficients)

    transmittance, margin = torch.ones_like(x), torch.ones_like(x)
    sums, median, uv = x.new_zeros(*x.shape, layout.SUMS), torch.zeros_like(x), x.new_zeros(*x.shape, 2)
    anchor, side, bundled, drawn, faint = 0 * uv, 0 * x, 0 * x, 0 * uv, float(layout.FAINT_HIT)
    for i in local[:, 2].argsort().tolist():
        if local[i, 2] <= float(layout.NEAR):
            continue
        normal = frames[i, :, 2]
        facing = (means[i] - eye) @ normal
        depth = facing / (rays @ normal)
        offset = eye + depth[..., None] * rays - means[i]
        along = (offset @ frames[i, :, :2] / scales[i].exp()).square().sum(-1)
        dx, dy = (
            x - camera.fx * local[i, 0] / local[i, 2] - camera.cx,
            y - camera.fy * local[i, 1] / local[i, 2] - camera.cy,
        )
        across = float(layout.LOW_PASS) * (dx * dx + dy * dy)
        on_plane = (along <= across) & (depth > 0)
        depth, offset = torch.where(on_plane, depth, local[i, 2]), offset * on_plane[..., None]
        raw = opacities[i].sigmoid() * (-torch.where(on_plane, along, across) / 2).exp()
        lands = (raw > float(layout.MIN_ALPHA)) & (transmittance > float(layout.MIN_TRANSMITTANCE))
        ratios = [
            along / across,
            transmittance / float(layout.MIN_TRANSMITTANCE),
            transmittance / 0.5,
            raw / float(layout.MAX_ALPHA),
        ]
        gaps = (torch.stack(ratios) - 1).abs().amin(0).where(raw > 0.9 * float(layout.MIN_ALPHA), 1)
        margin = torch.minimum(margin, torch.minimum(gaps, (raw / float(layout.MIN_ALPHA) - 1).abs() / 4)).detach()
        is_median = lands & (transmittance > 0.5)
        weight = raw.clamp(max=float(layout.MAX_ALPHA)) * lands * transmittance
        color = (harmonics[i] + 0.5).clamp(min=0).expand(*x.shape, 3)
        if textured[i]:
            place = (means[i] + offset) @ uv_maps[i, :, :3].T + uv_maps[i, :, 3]
            area = (uv_maps[i, :, :3] @ frames[i, :, :2]).det().abs() * local[i, 2] ** 2 / (camera.fx * camera.fy)
            level = next((level for level in levels if area * level.shape[-1] ** 2 <= 4), levels[-1])
            first = (bundled <= faint) & lands
            anchor, side = torch.where(first[..., None], place.detach(), anchor), side.where(~first, level.shape[-1])
            distance, strong = (place - anchor).abs().sum(-1) * side, weight > min(faint, reach)
            alone, (texel, gaps) = strong & (distance >= reach), _look_up(level, place)
            color, uv = texel * alone[..., None] + harmonics[i], torch.where(is_median[..., None], place, uv)
            gaps = gaps.where(alone, 1)
            if reach:
                gaps = (
                    (torch.stack([distance / reach, weight / faint, bundled / faint]) - 1).abs().amin(0).minimum(gaps)
                )
            margin = torch.minimum(margin, gaps.detach().where(lands, 1))
            bundled, drawn = bundled + weight * ~alone, drawn + (weight * strong * ~alone)[..., None] * (place - anchor)
        turned = (-facing.sign() * rotation @ normal).expand(*x.shape, 3)
        others = torch.stack([depth, depth**2, labels[i].expand(x.shape), torch.ones_like(x)], -1)
        sums = sums + weight[..., None] * torch.cat([color, turned, others], -1)
        median, transmittance = torch.where(is_median, depth, median), transmittance - weight
    for level in levels:
        texel, gaps = _look_up(level, anchor + drawn / (bundled[..., None] + 1e-12))
        share = bundled * (side == level.shape[-1])
        sums = sums + F.pad(share[..., None] * texel, (0, layout.SUMS - 3))
        margin = torch.minimum(margin, gaps.where(share > 0, 1))
    return torch.cat([sums, median[..., None], uv], -1).permute(2, 0, 1), margin
