"""The diffusion models, loaded once, and what is made with them. Only making one imports their libraries."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.editing.diffusion.config import DiffusionConfig
from threedswap_ns.editing.editor import KeyView
from threedswap_ns.progress import Progress

if TYPE_CHECKING:
    from threedswap_ns.editing.diffusion.editor import DiffusionEditor

CANDIDATES = 4
"""How many references are made from words, where the user gives no number."""


class Generator:
    def __init__(self, config: DiffusionConfig, device: torch.device) -> None:
        from threedswap_ns.editing.diffusion.models import load_models

        self.config, self._models = config, load_models(config, device)

    def editor(self, prompt: str, seed: int) -> DiffusionEditor:
        from threedswap_ns.editing.diffusion.editor import DiffusionEditor

        return DiffusionEditor(self._models, self.config, prompt, seed)

    def candidates(
        self, view: KeyView, prompt: str, seed: int, progress: Progress, count: int = CANDIDATES
    ) -> list[tuple[Float[Tensor, "h w 3"], float]]:
        """As `make_candidates` gives them."""
        from threedswap_ns.editing.diffusion.candidates import make_candidates

        return make_candidates(self._models, self.config, view, prompt, count, seed, progress)
