"""The fused optimiser against autograd and torch's Adam."""

import torch

from tests.raster.scenes import random_scene
from threedswap_ns.geometry import descent
from threedswap_ns.geometry.descent import Rates, descend
from threedswap_ns.geometry.fit import fresh_state
from threedswap_ns.raster import layout as at
from threedswap_ns.raster.render import rasterize, render

RATES = Rates(
    means=0, quats=1e-3, scales=2e-3, opacities=3e-3, features_dc=4e-3, features_rest=0, object_features_rest=0
)
STILL = Rates(*[0] * 7)


def step(surfels, camera, grad, state, rates, rows=120):
    drawn = rasterize(surfels, camera, labels=torch.ones(120))
    descend(drawn, drawn.backward(grad), state, rates, rows)


def scene():
    surfels, camera, *_ = random_scene(0)
    return surfels.clone(), camera, torch.randn(at.SUMS, camera.height, camera.width), fresh_state(120, surfels.means)


def test_it_is_adam_on_autograd_s_gradients():
    ours, camera, grad, state = scene()
    theirs, names = random_scene(0)[0], ("quats", "scales", "opacities", "features_dc")
    groups = [{"params": [getattr(theirs, name)], "lr": getattr(RATES, name)} for name in names]
    stock = torch.optim.Adam(groups, betas=(0.9, 0.995), eps=1e-13)
    for _ in range(3):
        step(ours, camera, grad, state, RATES)
        stock.zero_grad()
        render(theirs, camera, labels=torch.ones(120)).planes[: at.SUMS].backward(grad)
        stock.step()
    for name in names:
        clear = getattr(theirs, name).grad.abs() > 1e-2
        assert clear.float().mean() > 0.3
        torch.testing.assert_close(getattr(ours, name)[clear], getattr(theirs, name)[clear], atol=2e-4, rtol=0)


def test_means_and_harmonics_go_downhill_and_only_in_the_rows_asked_for():
    ours, camera, grad, state = scene()
    start = random_scene(0)[0]
    # The optimiser does not move a surfel for the sake of the direction that its harmonics are seen from.
    start.features_rest.data[:] = ours.features_rest[:] = 0
    render(start, camera, labels=torch.ones(120)).planes[: at.SUMS].backward(grad)
    step(ours, camera, grad, state, STILL._replace(means=1e-3, object_features_rest=1e-3), rows=60)
    for name in ("means", "features_rest"):
        moved, slope = getattr(ours, name) - getattr(start, name), getattr(start, name).grad
        clear = slope[:60].abs() > 1e-2
        assert clear.any() and torch.equal(moved[:60][clear].sign(), -slope[:60][clear].sign())
        assert not moved[60:].any()


def test_a_row_s_first_step_is_as_long_however_late_it_comes():
    surfels, camera, grad, state = scene()
    for _ in range(100):
        step(surfels, camera, grad, state, STILL, rows=60)
    before = surfels.opacities.clone()
    step(surfels, camera, grad, state, RATES)
    late = state[:, descent.VISIBLE_COUNT] == 1
    assert late.sum() > 20
    assert abs(float((surfels.opacities - before)[late].abs().median()) - RATES.opacities) < 1e-5


def test_the_opacity_loss_pushes_toward_the_nearer_end():
    surfels, camera, grad, state = scene()
    before = surfels.opacities.clone()
    step(surfels, camera, 1e-9 * grad, state, RATES._replace(opacity_loss=1.0))
    shown = (state[:, descent.VISIBLE_COUNT] > 0) & (before.abs() < 6)
    assert shown.sum() > 40 and torch.equal((surfels.opacities - before)[shown].sign(), before[shown].sign())
