"""3DSwapping's editor."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.editing.diffusion.attention import Prompts
from threedswap_ns.editing.diffusion.blending import SurfaceBlend
from threedswap_ns.editing.diffusion.chain import Chain, Link
from threedswap_ns.editing.diffusion.config import DiffusionConfig
from threedswap_ns.editing.diffusion.crop import Crop, shows_object
from threedswap_ns.editing.diffusion.models import Models, Text, memory_advice, read_token
from threedswap_ns.editing.diffusion.tuning import Token, tune_token, with_token
from threedswap_ns.editing.editor import KeyView
from threedswap_ns.progress import Progress


class DiffusionEditor:
    """Edits each view while it attends to the reference, its edited neighbour and the flipped reference."""

    def __init__(self, models: Models, config: DiffusionConfig, prompt: str, seed: int) -> None:
        """`prompt` may be empty."""
        self.models, self.config, self.prompt, self.seed = models, config, prompt, seed
        self.token = None if config.token is None else read_token(config.token, models)
        """The user's, or else the one that the first round tunes."""

    def edit(
        self, reference: Float[Tensor, "h w 3"], views: Sequence[KeyView], progress: Progress
    ) -> list[Float[Tensor, "h w 3"]]:
        """The first view becomes the reference itself, and a view without the object stays as it is."""
        with memory_advice(), torch.no_grad():
            shown = [i for i, view in enumerate(views) if i == 0 or shows_object(view)]
            crops = [Crop(views[i], self.models, self.config) for i in shown]
            neighbours = [shown.index(views[i].neighbour) if views[i].neighbour in shown else 0 for i in shown]
            pictures = self._generate(reference, crops, neighbours, progress)
            images = [view.rgb for view in views]
            images[0] = images[0].lerp(reference.to(images[0]), views[0].mask[..., None])
            for i, crop, picture in zip(shown[1:], crops[1:], pictures, strict=True):
                images[i] = crop.paste(picture)
            return images

    def _generate(
        self, reference: Float[Tensor, "h w 3"], crops: Sequence[Crop], neighbours: Sequence[int], progress: Progress
    ) -> list[Float[Tensor, "size size 3"]]:
        """The edited picture for each crop after the first."""
        models, config = self.models, self.config
        target, inverse_depth = crops[0].picture(reference), crops[0].inverse_depth()
        prompt = models.read(self.prompt)
        texts = [models.read("").states, prompt.states]
        if config.token_scale:
            tuned = with_token(prompt, self._token(prompt, crops[0], target, progress))
            # Without words ε(T) − ε(∅) would be zero, so the token stands for them.
            texts = [*texts, tuned] if self.prompt.strip() else [texts[0], tuned]
        chain = Chain(models.denoiser, config, Prompts(torch.stack(texts)))

        def link(picture: Tensor, inverse_depth: Tensor, strength: float, references: Sequence[int] = ()) -> Link:
            conditioning = models.denoiser.conditioning(inverse_depth)
            return Link(chain.invert(models.encode(picture), conditioning, strength), conditioning, references)

        progress("Inverting", 0.0)
        links = [link(target, inverse_depth, config.reference_strength)]
        if config.mirror:
            links.insert(0, link(target.flip(1), inverse_depth.flip(1), config.reference_strength))
        first = len(links) - 1
        for i, crop in enumerate(crops[1:], 1):
            progress("Inverting", i / len(crops))
            references = [*range(first + 1), first + neighbours[i]]
            links.append(link(crop.picture(crop.view.rgb), crop.inverse_depth(), config.strength, references))

        blend = SurfaceBlend(crops, models.encode(target)) if config.blend else None
        latents = chain.denoise(links, progress, blend)
        return [models.decode(latent[None]) for latent in latents[first + 1 :]]

    def _token(self, prompt: Text, crop: Crop, target: Float[Tensor, "size size 3"], progress: Progress) -> Token:
        if self.token is None:
            original, conditioning = (
                crop.picture(crop.view.rgb),
                self.models.denoiser.conditioning(crop.inverse_depth()),
            )
            self.token = tune_token(
                self.models, self.config, prompt, original, target, conditioning, self.seed, progress
            )
        return self.token
