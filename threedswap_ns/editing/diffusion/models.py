"""Loading the pretrained networks, and checking that they belong together."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKL, ControlNetModel, DDIMScheduler, UNet2DConditionModel
from jaxtyping import Float
from safetensors.torch import load_file
from torch import Tensor
from transformers import CLIPTextModel, CLIPTokenizer

from threedswap_ns.editing.diffusion.clip import Clip, load_open_clip
from threedswap_ns.editing.diffusion.config import DiffusionConfig, option
from threedswap_ns.editing.diffusion.denoiser import Denoiser
from threedswap_ns.editing.diffusion.schedule import Latent
from threedswap_ns.errors import UserError
from threedswap_ns.pretrained import load_network
from threedswap_ns.progress import log

_GIGABYTES = 4.6, 7.4
"""Of the default models, in half and in full precision, from their numbers of weights."""
_SAME_TOWER = 0.9
"""The mean cosine between two tables of token embeddings from which one is the other, perhaps fine-tuned."""


@dataclass(frozen=True, eq=False)
class Text:
    """A text as the UNet reads it."""

    states: Float[Tensor, "tokens width"]
    end: int
    """Where its end marker is."""


@dataclass(frozen=True, eq=False)
class Models:
    """Frozen networks on one device. Latents are float32, whatever the networks' precision."""

    denoiser: Denoiser
    vae: Any
    tokenizer: CLIPTokenizer
    text_encoder: CLIPTextModel
    clip: Clip

    @property
    def latent_size(self) -> int:
        return self.denoiser.unet.config.sample_size

    @property
    def size(self) -> int:
        """The side of the pictures that the model was trained on."""
        return self.latent_size * 2 ** (len(self.vae.config.block_out_channels) - 1)

    def read(self, text: str) -> Text:
        length = self.text_encoder.config.max_position_embeddings
        ids = self.tokenizer(text, padding="max_length", max_length=length, truncation=True).input_ids
        states = self.text_encoder(torch.tensor([ids], device=self.vae.device)).last_hidden_state[0]
        return Text(states, ids.index(self.tokenizer.eos_token_id))

    def encode(self, image: Float[Tensor, "size size 3"]) -> Latent:
        pixels = (2 * image - 1).permute(2, 0, 1)[None].to(self.vae.device, self.vae.dtype)
        return self.vae.encode(pixels).latent_dist.mean.float() * self.vae.config.scaling_factor

    def decode(self, latent: Latent) -> Float[Tensor, "size size 3"]:
        """The picture, on the CPU."""
        pixels = self.vae.decode((latent / self.vae.config.scaling_factor).to(self.vae.dtype)).sample[0].float().cpu()
        if not pixels.isfinite().all():
            raise UserError(f"The diffusion model's numbers overflowed: set {option('precision')} float32.")
        return (pixels.permute(1, 2, 0) / 2 + 0.5).clamp(0, 1)


@contextmanager
def memory_advice() -> Iterator[None]:
    """Turn running out of memory, on a GPU or a CPU, into advice."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not isinstance(error, torch.OutOfMemoryError | MemoryError) and "can't allocate memory" not in str(error):
            raise
        raise UserError(
            f"The diffusion editor ran out of memory: close other programs, set {option('precision')} float16, skip "
            f"tuning with {option('token_scale')} 0, or set `editor` to exemplar."
        ) from error


@contextmanager
def _loading(field: str, source: object, remedy: str) -> Iterator[None]:
    """The libraries raise many kinds of error, of many lines, for a model that is missing or damaged."""
    if str(source).startswith(("/", ".", "~")) and not Path(str(source)).exists():
        raise UserError(f"{option(field)} {source} does not exist: correct the path.")
    try:
        with memory_advice():
            yield
    except UserError:
        raise
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:160].rstrip(". ")
        raise UserError(f"Cannot load {option(field)} {source} ({cause}): {remedy}.") from error


def read_token(path: Path, models: Models) -> Float[Tensor, "length width"]:
    """A saved token, checked against the text encoder."""
    with _loading("token", path, "give the token.safetensors of an earlier run"):
        token = load_file(path)["token"].float()
    text = models.text_encoder.config
    if token.shape[1:] != (text.hidden_size,) or len(token) >= text.max_position_embeddings:
        raise UserError(f"The token in {path} was tuned for another model: use that model, or tune a new token.")
    return token.to(models.vae.device)


def _require(holds: object, problem: str, field: str, remedy: str) -> None:
    if not holds:
        raise UserError(f"{problem}: set {option(field)} {remedy}.")


def _check_model(config: DiffusionConfig, unet: Any, vae: Any, text: Any, words: int, scheduler: Any) -> None:
    """From the parts' configs, refuse what the editor would get wrong."""
    for holds, problem in [
        (unet.addition_embed_type is None and unet.time_cond_proj_dim is None, "needs more conditions than a text"),
        (unet.in_channels == vae.latent_channels, "has a UNet that takes more than its VAE's latent"),
        (isinstance(unet.sample_size, int), "does not state a square picture size"),
        (unet.cross_attention_dim == text.hidden_size, "has a text encoder that does not fit its UNet"),
        (2 < words <= text.vocab_size, "has a tokenizer that does not fit its text encoder"),
        (scheduler.prediction_type in ("epsilon", "v_prediction"), f"predicts '{scheduler.prediction_type}'"),
    ]:
        _require(holds, f"{config.model} {problem}", "model", "to a Stable Diffusion 1.x text-to-image model")
    length, times = text.max_position_embeddings, scheduler.num_train_timesteps
    _require(config.token_length < length, f"The model reads {length} tokens", "token_length", f"below {length}")
    _require(config.diffusion_steps < times, f"The model has {times} timesteps", "diffusion_steps", f"below {times}")


def _check_controlnet(config: DiffusionConfig, controlnet: Any, unet: Any, vae: Any) -> None:
    shared = ("in_channels", "block_out_channels", "layers_per_block", "cross_attention_dim")
    pairs = {name: (controlnet[name], unet[name]) for name in shared}
    pairs["conditioning scale"] = (
        2 ** (len(controlnet.conditioning_embedding_out_channels) - 1),
        2 ** (len(vae.block_out_channels) - 1),
    )
    pairs["conditioning channels"] = controlnet.conditioning_channels, 3
    for name, (has, needs) in pairs.items():
        problem = f"The ControlNet's {name} is {has} where {config.model} needs {needs}"
        _require(has == needs, problem, "controlnet", "to a depth ControlNet that was trained for that model")


def _check_clip(config: DiffusionConfig, clip: Any, text_encoder: Any) -> None:
    """Eq. 6 projects the text encoder's output with CLIP's matrix, so the two must be one tower, or nearly."""
    ours = text_encoder.get_input_embeddings().weight.float().cpu()
    theirs = clip.token_embedding.weight if hasattr(clip, "token_embedding") else ours[:0]
    same = ours.shape == theirs.shape and torch.cosine_similarity(ours, theirs).mean() > _SAME_TOWER
    problem = f"The text encoder of {config.model} is not the text tower of {config.clip}"
    _require(same, problem, "clip", f"to the CLIP it came from ({DiffusionConfig.clip} for Stable Diffusion 1.x)")


def load_models(config: DiffusionConfig, device: torch.device | str) -> Models:
    """Load everything that an edit needs, or say why not."""
    config.check()
    config, device = config.resolved(), torch.device(device)
    automatic = torch.float32 if device.type == "cpu" else torch.float16
    dtype = automatic if config.precision == "auto" else getattr(torch, config.precision)
    remedy = "check the name and the network, give a folder that holds it, or set `editor` to exemplar"

    def network(kind: Any, source: str, **options: object) -> Any:
        """From the files of the precision that is wanted, or else from the others."""
        wanted, other = (None, "fp16") if dtype == torch.float32 else ("fp16", None)
        try:
            return load_network(kind, source, device, variant=wanted, **options)
        except OSError:
            return load_network(kind, source, device, variant=other, **options)

    if config.model == DiffusionConfig.model:
        log.info(
            f"The diffusion models are a download of about {_GIGABYTES[dtype == torch.float32]} GB, the first time."
        )
    with _loading("model", config.model, remedy):
        # Stable Diffusion's own scheduler is not DDIM, whose default of clipping would ruin latents.
        scheduler = DDIMScheduler.from_pretrained(config.model, subfolder="scheduler", clip_sample=False)
        tokenizer = CLIPTokenizer.from_pretrained(config.model, subfolder="tokenizer")
        text_encoder = network(CLIPTextModel, config.model, subfolder="text_encoder", dtype=dtype)
        vae = network(AutoencoderKL, config.model, subfolder="vae", torch_dtype=dtype)
        unet = network(UNet2DConditionModel, config.model, subfolder="unet", torch_dtype=dtype)
    _check_model(config, unet.config, vae.config, text_encoder.config, len(tokenizer), scheduler.config)
    with _loading("controlnet", config.controlnet, remedy):
        controlnet = network(ControlNetModel, config.controlnet, torch_dtype=dtype)
    _check_controlnet(config, controlnet.config, unet.config, vae.config)
    with _loading("clip", config.clip, remedy):
        towers = load_open_clip(config.clip)
        _check_clip(config, towers, text_encoder)
        clip = Clip.of(towers, device, dtype)

    models = Models(Denoiser(unet, controlnet, scheduler), vae, tokenizer, text_encoder, clip)
    if config.token is not None:
        read_token(config.token, models)
    return models
