"""References made from words alone."""

import torch
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.editing.diffusion.attention import Prompts
from threedswap_ns.editing.diffusion.chain import Chain, Link
from threedswap_ns.editing.diffusion.config import DiffusionConfig
from threedswap_ns.editing.diffusion.crop import Crop
from threedswap_ns.editing.diffusion.models import Models, memory_advice
from threedswap_ns.editing.editor import KeyView
from threedswap_ns.errors import UserError
from threedswap_ns.progress import Progress


def make_candidates(
    models: Models, config: DiffusionConfig, view: KeyView, prompt: str, count: int, seed: int, progress: Progress
) -> list[tuple[Float[Tensor, "h w 3"], float]]:
    """3DSwapping, section 3.1: copies of the view with its object generated from depth and `prompt`.

    Each comes with CLIP's cosine between the object and the prompt, and the best is first.
    """
    if not prompt.strip():
        raise UserError("The prompt is empty: describe the object as it should look, such as 'a moss-covered bear'.")
    if count < 1:
        raise UserError(f"Cannot make {count} candidates: ask for 1 or more.")
    with memory_advice(), torch.no_grad():
        crop, text = Crop(view, models, config), models.read(prompt)
        chain = Chain(models.denoiser, config, Prompts(torch.stack([models.read("").states, text.states])))
        conditioning, generator = (
            models.denoiser.conditioning(crop.inverse_depth()),
            torch.Generator().manual_seed(seed),
        )
        shape = (1, models.vae.config.latent_channels, models.latent_size, models.latent_size)
        noises = [torch.randn(shape, generator=generator).to(conditioning.device) for _ in range(count)]
        latents = chain.denoise([Link({chain.schedule.steps: noise}, conditioning) for noise in noises], progress)
        images = [crop.paste(models.decode(latent[None])) for latent in latents]
        wanted = models.clip.of_text(text.states[text.end])
        scored = [(image, float(models.clip.of_image(crop.picture(image)) @ wanted)) for image in images]
    return sorted(scored, key=lambda candidate: -candidate[1])
