"""The forward pass: beside Mitsuba 3's CPU splat renderer, and as the work grows."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.globe import DISTANCE, globe
from benchmarks.timing import Results, median_seconds
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.render import Surfels, render


def _mitsuba(surfels: Surfels, camera: Camera) -> Callable[[], np.ndarray]:
    """The same Gaussians, a hundredth as thick as wide, untextured, with one ray for each pixel."""
    import mitsuba as mi

    mi.set_variant("llvm_ad_rgb")
    scales = surfels.scales.exp().numpy()
    tensors = {
        "centers": surfels.means.numpy(),
        "scales": np.concatenate([scales, scales[:, :1] / 100], 1),
        "quaternions": surfels.quats.roll(-1, 1).numpy(),
        "opacities": surfels.opacities.sigmoid()[:, None].numpy(),
        "sh_coeffs": np.concatenate([surfels.features_dc.numpy(), surfels.features_rest.flatten(1).numpy()], 1),
    }
    sensor = {
        "type": "perspective",
        "fov": math.degrees(2 * math.atan(camera.width / 2 / camera.fx)),
        "to_world": mi.ScalarTransform4f().look_at([DISTANCE, 0, 0], [0, 0, 0], [0, 0, 1]),
        "film": {"type": "hdrfilm", "width": camera.width, "height": camera.height, "rfilter": {"type": "box"}},
    }
    shape = {"type": "ellipsoidsmesh"} | {name: mi.TensorXf(value) for name, value in tensors.items()}
    scene = mi.load_dict(
        {"type": "scene", "integrator": {"type": "volprim_rf_basic"}, "sensor": sensor, "shape": shape}
    )
    return lambda: np.array(mi.render(scene, spp=1))


def beside_mitsuba() -> Results:
    surfels, binding, camera = globe(100_000, 800, 600)
    ours = partial(render, surfels, camera, binding)
    try:
        peer = _mitsuba(surfels, camera)
    except ImportError as error:
        return {"render_ms": 1e3 * median_seconds(ours)[0], "render_vs_mitsuba": f"unavailable: {error}"}
    if abs((peer().max(-1) > 0).mean() - float((ours().alpha > 0.5).float().mean())) > 0.02:
        raise RuntimeError("Mitsuba did not draw the same sphere.")
    # Each library's threads spin for a while after its work, so they do not take turns frame by frame.
    (theirs,), (seconds,) = median_seconds(peer, repeats=5), median_seconds(ours, repeats=40)
    return {"render_ms": 1e3 * seconds, "mitsuba_ms": 1e3 * theirs, "render_vs_mitsuba": theirs / seconds}


def scaling() -> Results:
    results: Results = {}
    for count in (100_000, 1_000_000):
        for width, height in ((512, 512), (1920, 1080)):
            surfels, binding, camera = globe(count, width, height)
            seconds = median_seconds(partial(render, surfels, camera, binding), repeats=7)[0]
            results[f"render_{count // 1000}k_{width}x{height}_ms"] = 1e3 * seconds
    return results
