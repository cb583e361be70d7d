"""What is left to do, for every kind of saved run and every kind of change."""

from dataclasses import replace
from itertools import product

import pytest

from threedswap_ns.errors import UserError
from threedswap_ns.training.options import SwapOptions
from threedswap_ns.training.plan import Asked, Done, remaining
from threedswap_ns.training.settings import Settings

MADE = Settings(steps=500, texture_size=96, most_surfels=900)
EARLY = Done(settings=MADE, fitted=False, textured=False, object_chosen=False, object="box a", masks={"a": 1})
CHOSEN = replace(EARLY, object_chosen=True)
TEXTURING = replace(CHOSEN, textured=True)
FINISHED = replace(TEXTURING, fitted=True)
PLAIN = replace(FINISHED, textured=False, settings=replace(MADE, uv="none"))
SWAPPING = replace(FINISHED, swap="moss", swap_rounds=1)
CHANGES = {"most_pixels": 5000, "photo_scale": 0.5, "uv": "sphere", "sh_degree": 1, "surfels_per_pixel": 0.1}
CHANGES |= {"most_surfels": 500, "most_object_surfels": 300, "texture_size": 128, "load_splat": "a.ply"}


def plan(done, **asked):
    found = remaining(done, Asked(**asked), "cpu")
    return found.start, found.choose_object, found.swap_from


@pytest.mark.parametrize(
    ("done", "expected"),
    [
        (None, ("photos", True)),
        (EARLY, ("checkpoint", True)),
        (CHOSEN, ("checkpoint", False)),
        (TEXTURING, ("checkpoint", False)),
        (FINISHED, (None, False)),
        (PLAIN, ("surface", False)),
    ],
)
def test_a_run_goes_on_from_where_it_is(done, expected):
    assert plan(done) == (*expected, None)
    assert plan(done, object="box a", masks={"a": 1, "b": 2}, swap="moss") == (*expected, 0)


def test_what_is_left_out_is_the_run_s_own_and_else_the_device_s():
    assert remaining(FINISHED, Asked(settings={"texture_size": None}), "cuda").settings == MADE
    on_cpu, on_cuda = (remaining(None, Asked(settings={"steps": 99}), device).settings for device in ("cpu", "cuda"))
    assert on_cpu == Settings(steps=99) and on_cuda.steps == 99 and on_cuda.most_surfels > on_cpu.most_surfels


@pytest.mark.parametrize(("done", "name"), list(product([EARLY, TEXTURING, FINISHED], CHANGES)))
def test_no_changed_option_is_ignored(done, name):
    try:
        found = remaining(done, Asked(settings={name: CHANGES[name]}), "cpu")
    except UserError as refusal:
        assert f"`{name}`" in str(refusal)
        assert name in ("sh_degree", "load_splat") or (done.textured and "surfels" in name)
        return
    assert getattr(found.settings, name) == CHANGES[name]
    shapes_the_texture = name in ("uv", "texture_size", "most_object_surfels")
    assert (found.start == "surface") == (done.textured and shapes_the_texture) == (name in found.reason)


@pytest.mark.parametrize("asked", [{"object": "box b"}, {"edit_elsewhere": True, "swap": "rust"}])
def test_another_object_keeps_the_geometry(asked):
    assert plan(CHOSEN, **asked)[:2] == ("checkpoint", True)
    assert plan(TEXTURING, **asked)[:2] == plan(FINISHED, **asked)[:2] == ("surface", True)
    assert "edits are not carried over" in remaining(replace(FINISHED, edited=True), Asked(**asked), "cpu").reason


def test_a_corrected_mask_of_pixels_to_ignore_is_fitted_again():
    assert plan(FINISHED, masks={"a": 2}) == ("surface", False, None)


def test_only_the_same_swap_keeps_its_rounds():
    assert plan(SWAPPING, swap="moss", edit_elsewhere=True) == (None, False, 1)
    assert plan(SWAPPING, swap="rust") == (None, False, 0)
    assert plan(SWAPPING, swap="moss", settings={"texture_size": 64}) == ("surface", False, 0)
    assert plan(SWAPPING) == (None, False, None)


def test_plain_surfels_stay_plain_only_when_asked_and_take_no_swap():
    assert plan(PLAIN, settings={"uv": "none"}) == (None, False, None)
    with pytest.raises(UserError, match="A swap needs a texture"):
        plan(PLAIN, settings={"uv": "none"}, swap="moss")


def test_auto_is_diffusion_only_with_a_prompt_and_a_gpu():
    chosen = [SwapOptions(prompt=prompt).editor_on(device) for prompt in ("", "moss") for device in ("cpu", "cuda")]
    assert chosen == ["exemplar", "exemplar", "exemplar", "diffusion"]
