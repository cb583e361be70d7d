"""The optimised editor against the paper as written, and against diffusers' own pipeline."""

from dataclasses import replace

import pytest
import torch
from diffusers import ControlNetModel, DDIMScheduler, StableDiffusionControlNetPipeline, UNet2DConditionModel

from benchmarks.diffusion import MINIATURE, folder_config
from tests.diffusion.literal import Literal
from tests.miniature.networks import write_random
from threedswap_ns.editing.diffusion.attention import Prompts
from threedswap_ns.editing.diffusion.chain import Chain, Link
from threedswap_ns.editing.diffusion.crop import Crop
from threedswap_ns.editing.diffusion.editor import DiffusionEditor
from threedswap_ns.editing.diffusion.models import load_models
from threedswap_ns.progress import silent

PROMPT = "red stripes"


@pytest.fixture(scope="module")
def attention_first(tmp_path_factory):
    """Like Stable Diffusion and unlike the miniature, this UNet has attention in its first block."""
    folder = tmp_path_factory.mktemp("attention_first")
    write_random(
        folder,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=2,
        block_out_channels=(16, 16),
    )
    return folder


@pytest.mark.parametrize(
    "changes",
    [
        {"consistency_scale": 1.5, "token_scale": 2.0, "controlnet_scale": 0.8},
        {"controlnet_self_attention": 0.0, "mirror": False, "token_scale": 0.0},
    ],
)
def test_the_editor_equals_the_literal_equations(attention_first, scene, tmp_path, changes):
    reference, views = scene
    short = {"diffusion_steps": 5, "strength": 0.6, "reference_strength": 0.4, "clip_steps": 2, "tuning_steps": 2}
    config = replace(folder_config(attention_first), blend=0.0, **short, **changes)
    models, literal = load_models(config, "cpu"), Literal(config)
    images = DiffusionEditor(models, config, PROMPT, seed=3).edit(reference, views, silent)

    crops, prompt = [Crop(view, models, config) for view in views], models.read(PROMPT)
    target, depth = crops[0].picture(reference), crops[0].inverse_depth()
    texts = [models.read("").states, prompt.states]
    if config.token_scale:
        original = crops[0].picture(views[0].rgb)
        texts.append(literal.tune(prompt.states, prompt.end, original, target, models.encode(target), depth, seed=3))
    histories = [literal.edit(models.encode(target), depth, texts, config.reference_strength, [])[1]]
    fixed = histories[:1]
    if config.mirror:
        fixed.append(
            literal.edit(models.encode(target.flip(1)), depth.flip(1), texts, config.reference_strength, [])[1]
        )
    for view, crop, image in zip(views[1:], crops[1:], images[1:], strict=True):
        references = [*fixed, histories[view.neighbour]]
        start = models.encode(crop.picture(view.rgb))
        latent, history = literal.edit(start, crop.inverse_depth(), texts, config.strength, references)
        histories.append(history)
        torch.testing.assert_close(image, crop.paste(models.decode(latent)), atol=1e-4, rtol=0)

    # The tolerance is far below what the last view's neighbour alone changes.
    detached = [*views[:3], replace(views[3], neighbour=0)]
    other = DiffusionEditor(models, config, PROMPT, seed=3).edit(reference, detached, silent)
    assert (other[3] - images[3]).abs().max() > 2e-3


@pytest.mark.parametrize("trained", [False, True])
@torch.no_grad()
def test_without_the_additions_it_is_the_stock_pipeline(attention_first, scene, trained):
    folder = MINIATURE if trained else attention_first
    config = replace(folder_config(folder), self_attention=1.0, consistency_scale=0.0, token_scale=0.0)
    config.diffusion_steps = 10
    models = load_models(config, "cpu")
    crop = Crop(scene[1][0], models, config)
    chain = Chain(models.denoiser, config, Prompts(torch.stack([models.read(text).states for text in ("", PROMPT)])))
    conditioning = models.denoiser.conditioning(crop.inverse_depth())
    path = chain.invert(models.encode(crop.picture(crop.view.rgb)), conditioning, config.strength)
    ours = chain.denoise([Link({7: path[7].flip(2)}, conditioning), Link(path, conditioning, [0])], silent)[1:]

    pipeline = StableDiffusionControlNetPipeline(
        models.vae,
        models.text_encoder,
        models.tokenizer,
        UNet2DConditionModel.from_pretrained(folder / "unet"),
        ControlNetModel.from_pretrained(folder / "controlnet"),
        DDIMScheduler.from_pretrained(folder / "scheduler"),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    set_all = pipeline.scheduler.set_timesteps

    def set_last_seven(steps, device):
        set_all(steps, device)
        pipeline.scheduler.timesteps = pipeline.scheduler.timesteps[-7:]

    pipeline.scheduler.set_timesteps = set_last_seven
    depth = crop.inverse_depth().expand(1, 3, -1, -1)
    theirs = pipeline(PROMPT, depth, num_inference_steps=10, guidance_scale=5.0, latents=path[7], output_type="pt")
    torch.testing.assert_close(models.decode(ours), theirs.images[0].permute(1, 2, 0), atol=1e-4, rtol=0)
