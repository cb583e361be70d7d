"""Loading: what is read from the checkpoints, and what a user is told when they do not fit."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from diffusers import AutoencoderKL, ControlNetModel, PNDMScheduler, UNet2DConditionModel
from safetensors.torch import load_file, save_file

from benchmarks.diffusion import MINIATURE, folder_config
from tests.miniature.networks import UNET
from threedswap_ns.editing.diffusion.clip import load_open_clip
from threedswap_ns.editing.diffusion.config import DiffusionConfig
from threedswap_ns.editing.diffusion.models import load_models
from threedswap_ns.errors import UserError
from threedswap_ns.terminal.messages import as_flag, spelled, training_flags


def refusal(config):
    with pytest.raises(UserError) as caught:
        load_models(config, "cpu")
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.fixture
def copy(random_folder, tmp_path):
    return shutil.copytree(random_folder, tmp_path / "model")


def amend(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("field", ["model", "controlnet", "clip"])
def test_a_missing_or_empty_folder_is_named(config, tmp_path, field):
    assert f"`diffusion.{field}` {tmp_path}/no does not" in refusal(replace(config, **{field: f"{tmp_path}/no"}))
    assert f"Cannot load `diffusion.{field}`" in refusal(replace(config, **{field: str(tmp_path)}))


def test_a_clip_without_weights_is_refused(config):
    assert "list_pretrained" in refusal(replace(config, clip="ViT-L-14"))


def test_damaged_and_incomplete_weights_are_refused(copy):
    path = copy / "controlnet/diffusion_pytorch_model.safetensors"
    rewrite(path, lambda weights: {name: value for name, value in weights.items() if name != "conv_in.bias"})
    assert "lacks 1 of a ControlNetModel's weights" in refusal(folder_config(copy))
    path.write_bytes(b"cut short")
    assert "Cannot load `diffusion.controlnet`" in refusal(folder_config(copy))


@pytest.mark.parametrize(
    ("changes", "conditioning", "named"),
    [({"cross_attention_dim": 48}, (4, 8, 16), "cross_attention_dim is 48"), ({}, (4, 8), "conditioning scale is 2")],
)
def test_another_models_controlnet_is_refused(config, tmp_path, changes, conditioning, named):
    unet = UNet2DConditionModel(**UNET | changes)
    ControlNetModel.from_unet(unet, conditioning_embedding_out_channels=conditioning).save_pretrained(tmp_path)
    assert named in refusal(replace(config, controlnet=str(tmp_path)))


def test_an_inpainting_model_is_refused(copy):
    UNet2DConditionModel(**UNET, in_channels=9).save_pretrained(copy / "unet")
    assert "text-to-image" in refusal(folder_config(copy))


def test_an_unknown_prediction_type_is_refused(copy):
    amend(copy / "scheduler/scheduler_config.json", prediction_type="sample")
    assert "predicts 'sample'" in refusal(folder_config(copy))


def rewrite(path, change):
    save_file(change({name: value.clone() for name, value in load_file(path).items()}), path)


def test_another_clip_is_refused(copy):
    path = copy / "clip/open_clip_model.safetensors"
    rewrite(path, lambda weights: {name: torch.randn_like(value) for name, value in weights.items()})
    assert "not the text tower" in refusal(folder_config(copy))


def test_older_checkpoints_load(models, copy):
    """With the weights' former names, and a scheduler that is not DDIM and says nothing of clipping."""
    AutoencoderKL.from_config(models.vae.config, mid_block_add_attention=True).save_pretrained(copy / "vae")

    def former(name):
        for new, old in {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}.items():
            name = name.replace(new, old)
        return name

    rewrite(
        copy / "vae/diffusion_pytorch_model.safetensors", lambda weights: {former(k): v for k, v in weights.items()}
    )
    rewrite(
        copy / "text_encoder/model.safetensors",
        lambda weights: {"text_model." + k.removeprefix("text_model."): v for k, v in weights.items()},
    )
    PNDMScheduler(beta_end=0.012, set_alpha_to_one=False).save_pretrained(copy / "scheduler")
    older = load_models(folder_config(copy), "cpu")
    assert torch.equal(older.read("red").states, models.read("red").states)
    assert older.denoiser.scheduler.betas[-1] == pytest.approx(0.012)


def test_a_token_is_checked_before_any_work(config, tmp_path):
    path = tmp_path / "token.safetensors"
    assert "does not exist" in refusal(replace(config, token=path))
    save_file({"token": torch.zeros(10, 768)}, path)
    assert "another model" in refusal(replace(config, token=path))


@pytest.mark.parametrize(
    "change",
    [
        {"strength": 1.5},
        {"reference_strength": 0.9},
        {"rounds": 0},
        {"guidance_scale": float("nan")},
        {"diffusion_steps": 1000},
        {"token_length": 16},
    ],
)
def test_a_value_out_of_range_names_its_flag(config, change):
    assert as_flag(f"pipeline.diffusion.{next(iter(change))}") in spelled(
        refusal(replace(config, **change)), training_flags
    )


def test_sizes_and_scales_come_from_the_checkpoint(models, copy):
    amend(copy / "vae/config.json", scaling_factor=2 * models.vae.config.scaling_factor)
    amend(copy / "unet/config.json", sample_size=24)
    other, image = load_models(folder_config(copy), "cpu"), torch.rand(64, 64, 3)
    assert (models.size, other.size) == (64, 96)
    torch.testing.assert_close(other.encode(image), 2 * models.encode(image))
    torch.testing.assert_close(other.decode(other.encode(image)), models.decode(models.encode(image)))


def test_a_long_prompt_is_cut_to_the_encoders_length(models):
    text = models.read("red " * 100)
    assert (len(text.states), text.end) == (16, 15)


@torch.no_grad()
def test_text_features_are_open_clips(models, config):
    ids = models.tokenizer(["red and blue spots"], padding="max_length", return_tensors="pt").input_ids
    text = models.read("red and blue spots")
    expected = load_open_clip(config.clip).encode_text(ids, normalize=True)[0]
    torch.testing.assert_close(models.clip.of_text(text.states[text.end]), expected)


def test_resolved_makes_folders_absolute_and_leaves_ids(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path)
    config = DiffusionConfig(model="here", token=Path("token.safetensors")).resolved()
    assert config == DiffusionConfig(model=str(tmp_path / "here"), token=tmp_path / "token.safetensors")


def test_the_config_imports_nothing_heavy():
    code = "import sys, threedswap_ns.editing.diffusion.config; print({'torch', 'diffusers'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_folder_with_only_half_precision_files_loads(tmp_path, precision):
    folder = shutil.copytree(MINIATURE, tmp_path / "model")
    for path in set(folder.glob("*/*.safetensors")) - set(folder.glob("clip/*")):
        path.rename(path.with_suffix(".fp16.safetensors"))
    unet = load_models(replace(folder_config(folder), precision=precision), "cpu").denoiser.unet
    assert unet.dtype == getattr(torch, precision)
