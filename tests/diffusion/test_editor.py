"""The editor's contract, on random weights."""

import weakref
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

from benchmarks.diffusion_cost import count, extrapolate
from threedswap_ns.editing.diffusion.blending import SurfaceBlend
from threedswap_ns.editing.diffusion.candidates import make_candidates
from threedswap_ns.editing.diffusion.crop import Crop
from threedswap_ns.editing.diffusion.denoiser import Denoiser
from threedswap_ns.editing.diffusion.editor import DiffusionEditor
from threedswap_ns.editing.diffusion.models import load_models
from threedswap_ns.errors import UserError
from threedswap_ns.progress import silent


def edit(models, config, reference, views):
    return DiffusionEditor(models, config, "red", seed=0).edit(reference, views, silent)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_only_the_object_changes_and_the_first_view_is_the_reference(config, scene, precision):
    reference, views = scene[0], scene[1][:2]
    config = replace(config, precision=precision, diffusion_steps=2, clip_steps=0, tuning_steps=1)
    models = load_models(config, "cpu")
    editor = DiffusionEditor(models, config, "", seed=0)
    images = editor.edit(reference + 0.5 * (1 - views[0].mask[..., None]), views, silent)
    assert torch.equal(images[0], reference)
    outside = views[1].mask == 0
    assert torch.equal(images[1][outside], views[1].rgb[outside])
    assert 0.02 < (images[1] - views[1].rgb)[~outside].abs().mean() < 1
    moved = editor.token - models.read("").states[1:11]
    assert moved[1:].abs().median() == pytest.approx(config.tuning_rate, rel=0.2)  # Adam's first step.


def test_a_view_without_the_object_is_left_out_of_the_chain(models, config, scene):
    reference, views = scene
    empty = replace(views[1], mask=torch.zeros_like(views[1].mask))
    images = edit(models, config, reference, [views[0], empty, views[3]])
    assert torch.equal(images[1], empty.rgb)
    assert torch.equal(images[2], edit(models, config, reference, [views[0], replace(views[3], neighbour=0)])[1])
    with pytest.raises(UserError, match="view_1 does not show the object"):
        edit(models, config, reference, [empty, views[0]])


def test_the_token_is_tuned_once_and_can_serve_another_reference(models, config, scene, tmp_path):
    reference, views = scene[0], scene[1][:2]

    def tunes(editor, reference):
        activities = set()
        editor.edit(reference, views, lambda activity, _: activities.add(activity))
        return "Tuning the token" in activities

    def editor(**changes):
        return DiffusionEditor(models, replace(config, **changes), "red", seed=0)

    first, other = editor(), editor(token_start="random")
    assert tunes(first, reference) and not tunes(first, reference)
    save_file({"token": first.token}, tmp_path / "token.safetensors")
    reused = editor(token=tmp_path / "token.safetensors")
    assert not tunes(reused, 1 - reference)
    assert tunes(other, reference)
    assert not tunes(editor(token_scale=0), reference)
    assert torch.equal(first.token, reused.token) and not torch.equal(first.token, other.token)


@pytest.mark.parametrize(
    "exhaust",
    [lambda *_: torch.empty(2**60, dtype=torch.uint8), lambda *_: (_ for _ in ()).throw(torch.OutOfMemoryError())],
)
def test_running_out_of_memory_gives_a_remedy(models, config, scene, exhaust):
    with (
        models.denoiser.unet.register_forward_pre_hook(exhaust),
        pytest.raises(UserError, match="out of memory: close"),
    ):
        edit(models, config, *scene)


def test_blending_carries_the_reference_to_the_points_that_it_sees(models, config, scene):
    """With positions for latents, views already agree, so blending must leave them in place."""
    crops = [Crop(view, models, config) for view in scene[1]]
    points = torch.stack([crop.camera.unproject(crop.depth).permute(2, 0, 1) for crop in crops])
    points = torch.nn.functional.avg_pool2d(points, 4)
    inside = torch.nn.functional.avg_pool2d(torch.stack([crop.mask for crop in crops]), 4) > 0.999
    assert (SurfaceBlend(crops, points[:1])(points, 0.5) - points).norm(dim=1)[inside].max() < 0.08
    marked = SurfaceBlend(crops, torch.ones(1, 1, 16, 16))(torch.zeros(4, 1, 16, 16), 0.5)[:, 0]
    assert marked[1][inside[1]].mean() > 0.3 and marked[3][inside[3]].mean() < 0.02
    assert marked[1, 0, 0] == 0


def test_the_cost_of_short_edits_predicts_a_long_one(models, config):
    config = replace(config, diffusion_steps=4, strength=0.75, clip_steps=0)
    cost = extrapolate(models, config, 2)
    assert cost["rounds"] + cost["tuning"] == pytest.approx(count(models, config, 2)[0], rel=0.02)


def test_keys_and_values_do_not_pile_up_along_the_chain(models, config, scene, monkeypatch):
    reference, views = scene
    call, recorded, alive = Denoiser.__call__, [], []

    def watched(*arguments, **options):
        alive.append(sum(tensor() is not None for tensor in recorded))
        prediction = call(*arguments, **options)
        recorded.extend(weakref.ref(key) for key, _ in list(prediction.keys.values())[:1])
        return prediction

    monkeypatch.setattr(Denoiser, "__call__", watched)
    row = [views[0], *(replace(views[1], neighbour=i) for i in range(8))]
    edit(models, replace(config, diffusion_steps=2, token_scale=0), reference, row)
    assert max(alive) == 3  # The reference, its mirror image and one neighbour.


@pytest.mark.parametrize(("prompt", "number"), [(" ", 2), ("red", 0)])
def test_candidates_need_a_prompt_and_a_count(models, config, scene, prompt, number):
    with pytest.raises(UserError):
        make_candidates(models, config, scene[1][0], prompt, number, 0, silent)
