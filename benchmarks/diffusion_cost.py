"""What an edit costs at Stable Diffusion 1.5's size: the real editor, run on networks that hold shapes only."""

import random
import time
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import open_clip
import torch
from diffusers import AutoencoderKL, ControlNetModel, DDIMScheduler, UNet2DConditionModel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from benchmarks.diffusion_shapes import Paint, Shape, ring
from threedswap_ns.editing.diffusion.clip import Clip
from threedswap_ns.editing.diffusion.config import DiffusionConfig
from threedswap_ns.editing.diffusion.denoiser import Denoiser
from threedswap_ns.editing.diffusion.editor import DiffusionEditor
from threedswap_ns.editing.diffusion.models import Models
from threedswap_ns.progress import silent

KEY_VIEWS = 12


def full_size_models(device: str) -> Models:
    """Stable Diffusion 1.5, its ControlNet and CLIP ViT-L/14, with random bfloat16 weights."""

    def frozen(network: Any) -> Any:
        return torch.nn.Module.to(network, torch.bfloat16).eval().requires_grad_(False)

    with torch.device(device):
        towers = open_clip.create_model(DiffusionConfig.clip.partition("/")[0], device=device)
        clip = Clip.of(towers, torch.device(device), torch.bfloat16)
        del towers
        unet = frozen(UNet2DConditionModel(sample_size=64, cross_attention_dim=768))
        controlnet = frozen(ControlNetModel(cross_attention_dim=768))
        vae = AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(128, 256, 512, 512),
            layers_per_block=2,
        )
        text = frozen(CLIPTextModel(CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12)))
    scheduler = DDIMScheduler(beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", steps_offset=1)
    tokenizer = CLIPTokenizer()  # Every text is padded to the same length, so the words do not matter.
    return Models(Denoiser(unet, controlnet, scheduler), frozen(vae), tokenizer, text, clip)


class _AsOnGpu(TorchFunctionMode):
    """Shape-only tensors take the fused attention kernel, as a GPU's do, and read back as zeros."""

    def __torch_function__(self, function: Callable, types: object, args: tuple = (), kwargs: Any = None) -> Any:
        if function is torch.nn.functional.scaled_dot_product_attention and args and args[0].is_meta:
            return torch.ops.aten._scaled_dot_product_flash_attention(*args[:3])[0]
        if function is torch.Tensor.cpu and args[0].is_meta:
            return torch.zeros_like(args[0], device="cpu")
        return function(*args, **(kwargs or {}))


class PeakMemory(TorchDispatchMode):
    """The most bytes that tensors made under it held at once."""

    def __init__(self) -> None:
        super().__init__()
        self.peak = self._held = 0
        self._known: weakref.WeakSet = weakref.WeakSet()

    def _release(self, size: int) -> None:
        self._held -= size

    def __torch_dispatch__(self, function: Callable, types: object, args: tuple = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        for made, values in ((False, args), (True, result)):
            for storage in (leaf.untyped_storage() for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)):
                if made and storage not in self._known:
                    self._held += storage.nbytes()
                    weakref.finalize(storage, self._release, storage.nbytes())
                self._known.add(storage)
        self.peak = max(self.peak, self._held)
        return result


def run_edit(models: Models, config: DiffusionConfig, views: int) -> list[torch.Tensor]:
    """`config.rounds` edits of a generated shape, at the model's picture size."""
    rng = random.Random(0)
    shape = Shape.draw(rng)
    key_views = ring(shape, Paint.draw(rng, "clouds"), views, models.size)
    reference = shape.view(Paint.draw(rng, "stripes"), key_views[0].camera).rgb
    editor = DiffusionEditor(models, config, "stripes", seed=0)
    return [editor.edit(reference, key_views, silent) for _ in range(config.rounds)][-1]


def count(models: Models, config: DiffusionConfig, views: int) -> tuple[int, int]:
    """FLOPs, and peak bytes beyond the weights."""
    with FlopCounterMode(display=False) as flops, PeakMemory() as memory, _AsOnGpu():
        run_edit(models, config, views)
    return flops.get_total_flops(), memory.peak


def _shortened(config: DiffusionConfig, steps: int, tuning_steps: int) -> DiffusionConfig:
    share = steps / config.diffusion_steps
    return replace(config, rounds=1, strength=share, reference_strength=0.0, tuning_steps=tuning_steps, clip_steps=0)


def extrapolate(models: Models, config: DiffusionConfig, views: int) -> dict[str, int]:
    """Every step costs the same, and so does every round, so four short edits give the cost of a long one."""
    (one, _), (two, peak) = (count(models, _shortened(config, steps, 0), views) for steps in (1, 2))
    (untuned, _), (tuned, tuning_peak) = (count(models, _shortened(config, 1, steps), 1) for steps in (0, 1))
    steps = round(config.strength * config.diffusion_steps)
    rounds, tuning = config.rounds * (one + (steps - 1) * (two - one)), config.tuning_steps * (tuned - untuned)
    return {"rounds": rounds, "tuning": tuning, "peak": max(peak, tuning_peak)}


def edit_cost() -> dict[str, float]:
    """A whole default edit of 12 key views of 512², with tuning and the VAE."""
    models = full_size_models("meta")
    cost = extrapolate(models, DiffusionConfig(), KEY_VIEWS)
    networks = torch.nn.ModuleList(
        [
            models.denoiser.unet,
            models.denoiser.controlnet,
            models.denoiser.embed_conditioning,
            models.vae,
            models.text_encoder,
        ]
    ).append(models.clip.visual)
    weights = sum(parameter.nbytes for parameter in networks.parameters())
    return {
        "edit_tflop": (cost["rounds"] + cost["tuning"]) / 1e12,
        "edit_tuning_tflop": cost["tuning"] / 1e12,
        "edit_peak_gib": (weights + cost["peak"]) / 2**30,
        "edit_weights_gib": weights / 2**30,
    }


def full_size_step() -> dict[str, float]:
    """One tuning step, and one inversion and denoising step of three views, really computed. It needs 7 GB."""
    models, start = full_size_models("cpu"), time.process_time()
    with PeakMemory() as memory:
        images = run_edit(models, _shortened(DiffusionConfig(), 1, 1), 3)
    return {
        "cpu_seconds": time.process_time() - start,
        "peak_gib_beyond_weights": memory.peak / 2**30,
        "finite": all(image.isfinite().all() for image in images),
    }
