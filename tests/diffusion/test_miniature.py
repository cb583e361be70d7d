"""On trained weights, edits do what they are meant to."""

from dataclasses import replace

import pytest
import torch

from benchmarks.diffusion_ablation import METHODS, Case, cross_view_error, ours, score
from benchmarks.diffusion_shapes import COLOURS
from threedswap_ns.editing.diffusion.candidates import make_candidates
from threedswap_ns.progress import silent


@pytest.fixture(scope="module")
def stripes():
    return Case.draw(0)


def test_the_cross_view_error_tells_agreement_from_disagreement(stripes):
    assert cross_view_error(stripes.views, stripes.truth) < 0.01
    shifted = [image + 0.1 * (i % 2) for i, image in enumerate(stripes.truth[:2])]
    assert cross_view_error(stripes.views[:2], shifted) == pytest.approx(0.1, abs=0.01)


def test_the_pattern_reaches_the_unseen_side_and_views_agree(miniature, stripes):
    models, config = miniature
    unedited, independent, full = (
        score(models, config, stripes, METHODS[name](models, config, stripes, {}))
        for name in ("unedited", "independent", "full")
    )
    assert full["cross_view_error"] < independent["cross_view_error"] / 2
    assert full["seen_error"] < independent["seen_error"] / 2
    assert full["unseen_palette"] < unedited["unseen_palette"] / 2
    assert full["unseen_clip"] > unedited["unseen_clip"] + 0.2


def test_attention_alone_carries_the_references_colours(miniature, stripes):
    models, config = miniature
    wordless = replace(stripes, prompt="", views=stripes.views[:4], truth=stripes.truth[:4])
    alone, attending = (
        score(models, config, wordless, method(models, config, wordless, {}))["unseen_palette"]
        for method in (METHODS["independent"], ours(token_scale=0, blend=0))
    )
    assert attending < 0.9 * alone


def test_candidates_follow_the_prompt_and_come_best_first(miniature, stripes):
    view = stripes.views[0]
    candidates = make_candidates(*miniature, view, "blue plain", 3, 0, silent)
    scores = [score for _, score in candidates]
    assert scores == sorted(set(scores), reverse=True) and len(scores) == 3
    for image, _ in candidates:
        assert torch.equal(image[view.mask == 0], view.rgb[view.mask == 0])
        colour = image[view.mask > 0].mean(0)
        assert min(COLOURS, key=lambda name: (colour - torch.tensor(COLOURS[name])).norm()) == "blue"


def test_without_a_prompt_the_token_guides(miniature, stripes):
    models, config = miniature
    wordless, tokens = replace(stripes, prompt="", views=stripes.views[:2], truth=stripes.truth[:2]), {}
    weak, strong = (
        ours(guidance_scale=scale, tuning_steps=10)(models, config, wordless, tokens)[1] for scale in (1, 5)
    )
    assert (weak - strong).abs().max() > 0.05
