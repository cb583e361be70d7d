"""How true a swap is to its reference, and to the rest of the scene."""

from pathlib import Path

import torch
from scipy.ndimage import distance_transform_edt

from benchmarks.loading import load_run
from benchmarks.timing import Results
from threedswap_ns.training.sources import read_reference


def fidelity(name: str, unswapped: Path, config: Path, reference_path: Path, mask_path: Path) -> Results:
    """`unswapped` is the run from before the swap, and `mask_path` marks the object in the reference."""
    run = load_run(config)
    scene, data = run.state.textured(), run.capture
    reference = read_reference(data, reference_path, None)
    marked = data.frame(reference.photo.name).read_mask(mask_path)[..., 0].to(reference.rgb.device) > 0.5
    picture = scene.render(reference.photo.camera)
    ours, errors = picture.mask > 0.5, (picture.rgb.clamp(0, 1) - reference.rgb).square()

    before, changes = load_run(unswapped).state.scene, []
    for photo in [*data.photos, *data.held_out]:
        after = scene.render(photo.camera)
        change = (after.rgb.clamp(0, 1) - before.render(photo.camera).rgb.clamp(0, 1)).abs().amax(-1).cpu()
        changes.append(change[torch.from_numpy(distance_transform_edt((after.mask <= 0.5).cpu()) > 3)])
    outside = torch.cat(changes)
    return {
        f"{name}_mask_iou": float((ours & marked).sum() / (ours | marked).sum()),
        f"{name}_reference_psnr": float(-10 * errors[marked].mean().log10()),
        f"{name}_background_pixels": len(outside),
        f"{name}_background_pixels_changed": int((outside > 1 / 255).sum()),
        f"{name}_background_worst_change": 255 * float(outside.max()),
    }
