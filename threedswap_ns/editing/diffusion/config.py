"""The diffusion editor's settings. Nothing heavy is imported here, so that `--help` stays quick."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from threedswap_ns.errors import UserError, check_range


def option(field: str) -> str:
    """A field as a `UserError` names it."""
    return f"`diffusion.{field}`"


@dataclass
class DiffusionConfig:
    """3DSwapping's editor: its models, and the values in its equations."""

    model: str = "stable-diffusion-v1-5/stable-diffusion-v1-5"
    """Hub id or folder of a Stable Diffusion 1.x model in diffusers' layout."""
    controlnet: str = "lllyasviel/control_v11f1p_sd15_depth"
    """Hub id or folder of a depth ControlNet for that model."""
    clip: str = "ViT-L-14-quickgelu/openai"
    """The CLIP whose text tower the model uses: open_clip's ARCHITECTURE/TAG, hf-hub:ID, or a folder."""
    precision: Literal["auto", "float32", "float16", "bfloat16"] = "auto"
    """Of the networks. auto is float16 on a GPU and float32 on a CPU."""

    rounds: int = 2
    """How many times the key views are edited and the texture is fitted to them."""
    diffusion_steps: int = 20
    """DDIM steps from pure noise to an image. An edit takes `strength` of them."""
    strength: float = 0.7
    """How far a view is inverted before it is denoised (κ). Higher keeps less of the old texture."""
    reference_strength: float = 0.3
    """The same for the reference (κ_τ). It must be below `strength`."""
    guidance_scale: float = 5.0
    """Weight of the prompt's guidance (w_T)."""
    consistency_scale: float = 1.0
    """Weight of the view-consistency guidance (w_R)."""
    token_scale: float = 1.0
    """Weight of the tuned token's guidance (w_T′). At 0 none is tuned. With no prompt, it takes the prompt's place."""
    self_attention: float = 0.6
    """The share of the UNet's attention that a view keeps for itself (λ). The rest goes to its references."""
    controlnet_self_attention: float = 1.0
    """The same in the ControlNet. GaussCtrl uses 0."""
    controlnet_scale: float = 1.0
    """How strongly depth steers the picture."""
    mirror: bool = True
    """Also attend to the reference flipped left to right."""
    blend: float = 0.8
    """The share of the denoising steps in which views are made to agree where they show the same surface."""
    mask_dilation: float = 0.75
    """How far the mask and the depth are grown and blurred, in latent pixels."""

    token: Path | None = None
    """An earlier run's token.safetensors, to use instead of tuning a token on this reference."""
    token_length: int = 10
    """Vectors in the token."""
    token_start: Literal["prompt", "random"] = "prompt"
    """What the token is before tuning: the prompt's own closing vectors, or noise as in the paper."""
    clip_steps: int = 100
    """Tuning steps on CLIP's loss alone, which cost next to nothing."""
    tuning_steps: int = 150
    """Tuning steps through the UNet."""
    tuning_rate: float = 0.01
    """AdamW's learning rate for the token."""

    def resolved(self) -> DiffusionConfig:
        """A copy that means the same from any working directory."""

        def absolute(source: str) -> str:
            path = Path(source).expanduser()
            return str(path.resolve()) if path.exists() else source

        token = self.token and self.token.expanduser().resolve()
        return replace(
            self,
            model=absolute(self.model),
            controlnet=absolute(self.controlnet),
            clip=absolute(self.clip),
            token=token,
        )

    def check(self) -> None:
        """Refuse values that are out of range."""
        shares = ("strength", "reference_strength", "self_attention", "controlnet_self_attention", "blend")
        counts = ("rounds", "diffusion_steps", "token_length")
        scales = ("guidance_scale", "consistency_scale", "token_scale", "controlnet_scale")
        amounts = ("mask_dilation", "clip_steps", "tuning_steps", "tuning_rate")
        for fields, low, high in ((shares, 0, 1), (counts, 1, math.inf), (scales + amounts, 0, math.inf)):
            for field in fields:
                check_range(option(field), getattr(self, field), low, high)
        if self.reference_strength >= self.strength:
            raise UserError(
                f"The reference must change least: set {option('reference_strength')} below {self.strength}."
            )
        if round(self.strength * self.diffusion_steps) == 0:
            raise UserError(f"The edit would take no step: raise {option('strength')} or {option('diffusion_steps')}.")
