"""Progressive generation: inversion, then guided denoising of views that attend to earlier ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch

from threedswap_ns.editing.diffusion.attention import Keys, Prompts
from threedswap_ns.editing.diffusion.config import DiffusionConfig
from threedswap_ns.editing.diffusion.denoiser import Conditioning, Denoiser, Prediction
from threedswap_ns.editing.diffusion.schedule import Latent, Schedule
from threedswap_ns.progress import Progress

Blend = Callable[[Latent, float], Latent]
"""Takes every link's clean prediction and the fraction of the steps done, and gives the predictions to go on with."""


@dataclass(frozen=True, eq=False)
class Link:
    """One picture in the chain."""

    path: Mapping[int, Latent]
    """Its latents from the chain's top level down to the level at which its own denoising starts."""
    conditioning: Conditioning
    references: Sequence[int] = ()
    """The earlier links that it attends to."""


def guide(prediction: Prediction, config: DiffusionConfig) -> Latent:
    """3DSwapping, Eq. 8, from predictions under (∅, T, T′). Without T′ it is Eq. 2."""
    plain_empty, plain_text = prediction.plain.split(1)
    empty, text, *tuned = prediction.fused.split(1)
    noise = plain_empty + config.guidance_scale * (text - empty) + config.consistency_scale * (text - plain_text)
    return noise + config.token_scale * (tuned[0] - text) if tuned else noise


class Chain:
    """Runs links under `prompts`, which are the empty text, the prompt and, if there is one, the tuned prompt."""

    def __init__(self, denoiser: Denoiser, config: DiffusionConfig, prompts: Prompts) -> None:
        self.denoiser, self.config, self.prompts = denoiser, config, prompts
        self.schedule = Schedule(denoiser.scheduler, config.diffusion_steps)
        self._empty = Prompts(prompts.states[:1])

    def invert(self, latent: Latent, conditioning: Conditioning, strength: float) -> dict[int, Latent]:
        """3DSwapping, Eq. 4, without guidance: the path of a link that is denoised from `strength`."""
        schedule, path = self.schedule, {0: latent}
        for level in range(1, schedule.level(self.config.strength) + 1):
            noise = self.denoiser(latent, schedule.times[level], conditioning, self._empty, self.config).fused
            path[level] = latent = schedule.noisy(schedule.clean(latent, noise, level - 1), noise, level)
        return {level: latent for level, latent in path.items() if level >= schedule.level(strength)}

    def denoise(self, links: Sequence[Link], progress: Progress, blend: Blend | None = None) -> Latent:
        """3DSwapping, Eq. 3, for every link.

        A link needs only its references' keys and values at the same step. So steps are the outer loop, and keys and
        values live only until their last reader has run.
        """
        schedule, top = self.schedule, max(links[0].path)
        last_reader = {source: i for i, link in enumerate(links) for source in link.references}
        latents = torch.cat([link.path[top] for link in links])
        for level in range(top, 0, -1):
            keys: dict[int, Keys] = {}
            noises = []
            for i, link in enumerate(links):
                progress("Denoising", (top - level + i / len(links)) / top)
                prediction = self.denoiser(
                    latents[i : i + 1],
                    schedule.times[level],
                    link.conditioning,
                    self.prompts,
                    self.config,
                    [keys[source] for source in link.references],
                    record=i in last_reader,
                )
                noises.append(guide(prediction, self.config))
                keys[i] = prediction.keys
                keys = {source: kept for source, kept in keys.items() if last_reader.get(source, i) > i}
            noise = torch.cat(noises)
            clean = schedule.clean(latents, noise, level)
            if blend is not None and (done := (top - level) / top) < self.config.blend:
                clean = blend(clean, done)
            moved = schedule.noisy(clean, noise, level - 1).split(1)
            latents = torch.cat([link.path.get(level - 1, latent) for link, latent in zip(links, moved, strict=True)])
        return latents
