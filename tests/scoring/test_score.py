"""`threedswap score`, with small random networks in place of the pretrained ones."""

import json
from dataclasses import replace

import pytest
import torch
import torchvision
from torchmetrics.functional.image import learned_perceptual_image_patch_similarity, lpips
from transformers import Dinov2Config, Dinov2Model

from tests.miniature.networks import write_random
from tests.tools import load_run, picture, train
from threedswap_ns.commands.main import main
from threedswap_ns.scoring.measures import UnavailableError, background_change, cross_view_error, cut_out
from threedswap_ns.scoring.networks import load_lpips
from threedswap_ns.texture.bake import View

NETWORKS = "clip", "dinov2", "lpips_alex", "lpips_vgg"


@pytest.fixture(scope="module")
def swapped(capture, textured_run, tmp_path_factory):
    arguments = "--load-dir", textured_run, "--pipeline.editor", "exemplar", "--pipeline.key-views", 3
    return train("3dswap-gs", capture, tmp_path_factory.mktemp("scored"), *arguments)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    write_random(folder)
    config = Dinov2Config(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, initializer_range=0.2)
    Dinov2Model(config).save_pretrained(folder / "dinov2")
    vgg = torchvision.models.vgg
    for name, features in {
        "alexnet": torchvision.models.alexnet().features,
        "vgg": vgg.make_layers(vgg.cfgs["D"]),
    }.items():
        torch.save(features.state_dict(prefix="features."), folder / name)
    return folder


def score(run, folder, weights, *args):
    sources = [word for name in ("clip", "dinov2", "alexnet", "vgg") for word in (f"--{name}", weights / name)]
    words = ["score", "--load-config", run / "config.yml", "--output", folder / "scores.json", *sources, *args]
    main([str(word) for word in words])
    return json.loads((folder / "scores.json").read_text())


def test_a_swap_is_more_like_its_reference_than_the_original_was(capture, swapped, weights, tmp_path):
    report = score(swapped, tmp_path, weights, "--views", 2)
    scores = report["scores"]
    assert report["source"] == str(capture / "reference.png")
    for name in NETWORKS:
        assert (scores[name]["value"] < scores[name]["unedited"]) == name.startswith("lpips"), scores
    assert scores["background_change"]["value"] < 0.002
    assert picture(tmp_path / "scores_views.png").shape[:2] == (2 * 256, 5 * 256)


def test_weights_that_cannot_be_loaded_give_a_reason_and_no_number(capture, swapped, weights, tmp_path):
    (tmp_path / "alexnet").write_text("half a download")
    (tmp_path / "vgg").hardlink_to(weights / "alexnet")
    (tmp_path / "dinov2").mkdir()
    scores = score(swapped, tmp_path, tmp_path, "--material", capture / "reference.png")["scores"]
    for name in NETWORKS:
        assert list(scores[name]) == ["unavailable"]
        assert scores[name]["unavailable"].startswith("its weights cannot be loaded (")
    assert 0 < scores["cross_view_error"]["value"] < 0.05


def test_a_run_saved_from_another_is_not_scored_against_that_ones_source(swapped, weights, tmp_path):
    run = load_run(swapped)
    run.save(run.scene.wearing(1 - run.scene.texture), tmp_path / "inverted")
    report = score(tmp_path / "inverted", tmp_path, weights, "--views", 1)
    assert report["source"] is None
    assert "names no reference or material" in report["scores"]["dinov2"]["unavailable"]
    assert "no two of the views" in report["scores"]["cross_view_error"]["unavailable"]


def test_lpips_is_torchmetrics_own(weights, monkeypatch):
    backbone = torchvision.models.alexnet()
    backbone.load_state_dict(torch.load(weights / "alexnet"), strict=False)
    pair = torch.rand(2, 64, 64, 3, generator=torch.Generator().manual_seed(0))
    ours = load_lpips("alex", weights / "alexnet", torch.device("cpu"))(*pair)
    monkeypatch.setattr(lpips, "_get_tv_model_features", lambda *_: backbone.features)
    theirs = learned_perceptual_image_patch_similarity(*pair.permute(0, 3, 1, 2)[:, None], normalize=True)
    assert ours == pytest.approx(float(theirs), rel=1e-5)


def test_cross_view_error_is_how_far_views_disagree(textured_run):
    run = load_run(textured_run)
    camera = run.cameras[0]
    view = View(camera, run.scene.render(camera).rgb)
    assert cross_view_error(run.scene, [view, replace(view, rgb=view.rgb + 0.1)]) == pytest.approx(0.1, abs=1e-5)


def test_background_change_leaves_out_the_object_and_its_outline():
    mask, before = torch.zeros(20, 20), View(None, torch.zeros(20, 20, 3))
    mask[8:12, 8:12] = 1
    after = View(None, torch.full((20, 20, 3), 0.25))
    after.rgb[6:14, 6:14] = 1
    assert background_change([before], [after], [mask]) == 0.25
    with pytest.raises(UnavailableError, match="fills every view"):
        background_change([before], [after], [torch.ones(20, 20)])


def test_a_cut_out_keeps_the_objects_shape():
    mask = torch.zeros(40, 60)
    mask[5:15, 30:50] = 1
    square = cut_out(torch.ones(40, 60, 3), mask)[..., 0] > 0.5
    assert square.shape == (224, 224)
    assert square[56:168].all() and square.sum() == 112 * 224
