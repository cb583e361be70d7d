"""What each part of the diffusion editor contributes, on generated shapes whose right answer is known."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from benchmarks.diffusion_shapes import PATTERNS, Paint, Shape, ring
from threedswap_ns.editing.diffusion.attention import Prompts
from threedswap_ns.editing.diffusion.blending import find, look_up
from threedswap_ns.editing.diffusion.chain import Chain, Link
from threedswap_ns.editing.diffusion.config import DiffusionConfig
from threedswap_ns.editing.diffusion.crop import Crop
from threedswap_ns.editing.diffusion.editor import DiffusionEditor
from threedswap_ns.editing.diffusion.models import Models
from threedswap_ns.editing.editor import KeyView
from threedswap_ns.progress import silent

Image = Float[Tensor, "h w 3"]


@dataclass(frozen=True, eq=False)
class Case:
    """A cloudy shape to be repainted. Editors get the new paint's caption, and its first view as the reference."""

    views: list[KeyView]
    truth: list[Image]
    prompt: str
    seed: int

    @staticmethod
    def draw(seed: int) -> "Case":
        rng = random.Random(f"case {seed}")
        shape, old, new = Shape.draw(rng), Paint.draw(rng, "clouds"), Paint.draw(rng, PATTERNS[seed % 3])
        views = ring(shape, old, 6, 64)
        return Case(views, [shape.view(new, view.camera).rgb for view in views], new.caption, seed)


Tokens = dict[int, torch.Tensor]
"""By the case's seed. The methods share a case's token."""
Method = Callable[[Models, DiffusionConfig, Case, Tokens], list[Image]]


def ours(*, progressive: bool = True, **changes: float) -> Method:
    def method(models: Models, config: DiffusionConfig, case: Case, tokens: Tokens) -> list[Image]:
        views = case.views if progressive else [replace(view, neighbour=0) for view in case.views]
        editor = DiffusionEditor(models, replace(config, **changes), case.prompt, case.seed)  # type: ignore[arg-type]
        editor.token = tokens.get(case.seed)
        images = editor.edit(case.truth[0], views, silent)
        if editor.token is not None:
            tokens[case.seed] = editor.token
        return images

    return method


@torch.no_grad()
def unedited_references(models: Models, config: DiffusionConfig, case: Case, tokens: Tokens) -> list[Image]:
    """GaussCtrl's scheme: all attend to four views that start unedited. Those four attend to the earlier of them."""
    prompts = Prompts(torch.stack([models.read(text).states for text in ("", case.prompt)]))
    chain = Chain(models.denoiser, replace(config, controlnet_self_attention=0.0), prompts)
    order = [0, 5, 3, 2, 1, 4]  # Two opposite pairs, then the rest.
    crops, links = [Crop(case.views[i], models, config) for i in order], []
    for i, crop in enumerate(crops):
        conditioning = models.denoiser.conditioning(crop.inverse_depth())
        path = chain.invert(models.encode(crop.picture(crop.view.rgb)), conditioning, config.strength)
        links.append(Link(path, conditioning, range(min(i, 4))))
    latents = chain.denoise(links, silent)
    return [crops[i].paste(models.decode(latents[i : i + 1])) for i in map(order.index, range(len(order)))]


METHODS: dict[str, Method] = {
    "unedited": lambda models, config, case, tokens: [view.rgb for view in case.views],
    "right answer": lambda models, config, case, tokens: case.truth,
    "independent": ours(self_attention=1, consistency_scale=0, token_scale=0, blend=0),
    "unedited references": unedited_references,
    "no blending (the paper)": ours(blend=0),
    "blending alone": ours(self_attention=1, consistency_scale=0, token_scale=0),
    "no progressive order": ours(progressive=False),
    "w_R = 0": ours(consistency_scale=0),
    "w_T' = 0": ours(token_scale=0),
    "no prompt": lambda models, config, case, tokens: ours()(models, config, replace(case, prompt=""), {}),
    "full": ours(),
}


def _overlap(view: KeyView, other: KeyView) -> tuple[Float[Tensor, "h w 2"], Tensor]:
    """Where `other` shows each of the view's pixels, and which of them it shows well inside its outline."""
    grid, seen = find(view.camera.unproject(view.depth), other.camera, other.depth)
    return grid, (seen > 0) & (view.mask > 0) & (look_up(other.mask[None], grid)[0] > 0.999)


def cross_view_error(views: Sequence[KeyView], images: Sequence[Image]) -> float:
    """The mean absolute difference between two views' colours for the same point, over all pairs."""
    differences = []
    for view, image in zip(views, images, strict=True):
        for other, theirs in zip(views, images, strict=True):
            if other is not view:
                grid, shared = _overlap(view, other)
                differences.append((look_up(theirs.permute(2, 0, 1), grid).permute(1, 2, 0) - image)[shared])
    return torch.cat(differences).abs().mean().item()


def _palette_distance(first: Float[Tensor, "n 3"], second: Float[Tensor, "m 3"]) -> float:
    """The sliced Wasserstein distance between two sets of colours."""
    directions = torch.nn.functional.normalize(torch.randn(3, 32, generator=torch.Generator().manual_seed(0)), dim=0)
    levels = torch.linspace(0.01, 0.99, 50)
    return ((first @ directions).quantile(levels, 0) - (second @ directions).quantile(levels, 0)).abs().mean().item()


def score(models: Models, config: DiffusionConfig, case: Case, images: Sequence[Image]) -> dict[str, float]:
    """Of all views but the first, which some methods are given and others are not."""
    first, reference, views, images = case.views[0], case.truth[0], case.views[1:], images[1:]
    wrong, unseen = [], []
    for view, image, truth in zip(views, images, case.truth[1:], strict=True):
        seen = _overlap(view, first)[1]
        wrong.append((image - truth)[seen])
        unseen.append(image[(view.mask > 0) & ~seen])

    def feature(view: KeyView, image: Image) -> Tensor:
        return models.clip.of_image(Crop(view, models, config).picture(image))

    back = torch.stack([feature(view, image) for view, image in zip(views[-3:], images[-3:], strict=True)])
    return {
        "cross_view_error": cross_view_error(views, images),
        "seen_error": torch.cat(wrong).abs().mean().item(),
        "unseen_palette": _palette_distance(torch.cat(unseen), reference[first.mask > 0]),
        "unseen_clip": (back @ feature(first, reference)).mean().item(),
        "contrast": (torch.cat(unseen).std(0).norm() / reference[first.mask > 0].std(0).norm()).item(),
    }


def ablate(
    models: Models, config: DiffusionConfig, methods: dict[str, Method], seeds: Sequence[int]
) -> tuple[dict[str, list[dict[str, float]]], Image]:
    """Each method's scores for one round on each case, and a sheet of the first cases with a row for each method."""
    scores: dict[str, list[dict[str, float]]] = {name: [] for name in methods}
    sheets = []
    for case in map(Case.draw, seeds):
        tokens: Tokens = {}
        results = {name: method(models, config, case, tokens) for name, method in methods.items()}
        for name, images in results.items():
            scores[name].append(score(models, config, case, images))
        sheets.append(torch.cat([torch.cat([images[0], *images[1::2]], 1) for images in results.values()]))
    return scores, torch.cat(sheets[:3], 1)
