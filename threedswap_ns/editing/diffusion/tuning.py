"""Prompt tuning: a token that stands for the difference between the object and the reference."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.editing.diffusion.attention import Prompts
from threedswap_ns.editing.diffusion.config import DiffusionConfig
from threedswap_ns.editing.diffusion.denoiser import Conditioning
from threedswap_ns.editing.diffusion.models import Models, Text
from threedswap_ns.progress import Progress

Token = Float[Tensor, "length width"]
"""Vectors of the text encoder's output. The first stands at the prompt's end marker, which is what CLIP projects."""

COSINE_CAP = 0.5
"""Pictures and texts never align fully in CLIP, so the token is pulled no closer than this."""
CLIP_WEIGHT = 0.025
"""Of Eq. 6 beside Eq. 7."""


def _place(prompt: Text, length: int) -> slice:
    start = min(prompt.end, len(prompt.states) - length)
    return slice(start, start + length)


def with_token(prompt: Text, token: Token) -> Float[Tensor, "tokens width"]:
    """The tuned prompt T′: the prompt's words, then the token."""
    states = prompt.states.clone()
    states[_place(prompt, len(token))] = token.to(states.dtype)
    return states


def tune_token(
    models: Models,
    config: DiffusionConfig,
    prompt: Text,
    original: Float[Tensor, "size size 3"],
    reference: Float[Tensor, "size size 3"],
    conditioning: Conditioning,
    seed: int,
    progress: Progress,
) -> Token:
    """3DSwapping, Eq. 5 to 7: first CLIP's loss alone, then with the UNet's."""
    generator = torch.Generator().manual_seed(seed)
    denoiser, latent = models.denoiser, models.encode(reference)
    change = models.clip.of_image(reference) - models.clip.of_image(original)  # Eq. 5
    token = prompt.states[_place(prompt, config.token_length)].float().clone()
    if config.token_start == "random":
        token = torch.randn(token.shape, generator=generator).to(token) * token.std()

    def diffusion_loss() -> Float[Tensor, ""]:
        """Eq. 7."""
        alphas = denoiser.scheduler.alphas_cumprod
        time = int(torch.randint(len(alphas), (), generator=generator))
        noise = torch.randn(latent.shape, generator=generator).to(latent)
        noisy = math.sqrt(alphas[time]) * latent + math.sqrt(1 - alphas[time]) * noise
        return F.mse_loss(
            denoiser(noisy, time, conditioning, Prompts(with_token(prompt, token)[None]), config).fused, noise
        )

    optimiser = torch.optim.AdamW([token.requires_grad_()], config.tuning_rate)
    # Unscaled, float16 gradients underflow on their way back through the UNet.
    scaler = torch.amp.GradScaler(latent.device.type, 1024.0, enabled=prompt.states.dtype == torch.float16)
    with torch.enable_grad():
        for step in range(-config.clip_steps, config.tuning_steps):
            cosine = F.cosine_similarity(models.clip.of_text(token[0]), change, dim=0)
            loss = CLIP_WEIGHT * (1 - cosine.clamp(max=COSINE_CAP))  # Eq. 6
            if step >= 0:
                progress("Tuning the token", step / config.tuning_steps)
                loss = loss + diffusion_loss()
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
    return token.detach()
