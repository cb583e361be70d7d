"""The UNet and its ControlNet, run on one latent under several prompts at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from jaxtyping import Float
from torch import Tensor, nn

from threedswap_ns.editing.diffusion.attention import Keys, Pass, Prompts, TextAttention, ViewAttention
from threedswap_ns.editing.diffusion.config import DiffusionConfig
from threedswap_ns.editing.diffusion.schedule import Latent

Conditioning = Float[Tensor, "1 channels h w"]
"""A depth picture as the ControlNet embeds it."""


class _OnFirstRow(nn.Module):
    """Runs a residual block whose rows are all equal on just one of them."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, states: Latent, time: Float[Tensor, "n width"]) -> Latent:
        return self.block(states[:1], time[:1]).expand(len(states), -1, -1, -1)


def _rewire(network: Any) -> None:
    """Install our attention, and share the work that comes before the first prompt is read."""
    first = next((name for name in network.attn_processors if name.startswith("down_blocks")), None)
    network.set_attn_processor(
        {
            name: ViewAttention(before_text=name == first) if ".attn1." in name else TextAttention()
            for name in network.attn_processors
        }
    )
    resnets = network.down_blocks[0].resnets
    resnets[0] = _OnFirstRow(resnets[0])


@dataclass(frozen=True, eq=False)
class Prediction:
    plain: Latent
    """The noise under the first two prompts, without the references."""
    fused: Latent
    """The noise under every prompt, with the references."""
    keys: Keys


class Denoiser:
    """Takes the two networks over: they no longer suit diffusers' pipelines."""

    def __init__(self, unet: Any, controlnet: Any, scheduler: Any) -> None:
        """A UNet2DConditionModel, a ControlNetModel and a DDIMScheduler, which diffusers hides from type checkers."""
        self.unet, self.controlnet, self.scheduler = unet, controlnet, scheduler
        self._dtype = unet.dtype
        _rewire(unet)
        _rewire(controlnet)
        # The conditioning is embedded once for all steps. Its channels are equal, so their order does not matter.
        self.embed_conditioning, controlnet.controlnet_cond_embedding = (
            controlnet.controlnet_cond_embedding,
            nn.Identity(),
        )
        controlnet.register_to_config(controlnet_conditioning_channel_order="rgb")

    def conditioning(self, inverse_depth: Float[Tensor, "size size"]) -> Conditioning:
        """From inverse depth in [0, 1], where near is white."""
        return self.embed_conditioning(inverse_depth.to(self.unet.device, self._dtype).expand(1, 3, -1, -1))

    def __call__(
        self,
        latent: Latent,
        time: int,
        conditioning: Conditioning,
        prompts: Prompts,
        config: DiffusionConfig,
        references: Sequence[Keys] = (),
        *,
        record: bool = False,
    ) -> Prediction:
        """Predict the noise in one latent. With `record`, also give what later views need to attend to this one."""
        keys: Keys = {}

        def run(network: nn.Module, current: Pass, **inputs: object) -> tuple:
            texts = current.rows(prompts.states)
            sample = latent.to(self._dtype).expand(len(texts), -1, -1, -1)
            extra = {"current": current}
            return network(sample, time, texts, cross_attention_kwargs=extra, return_dict=False, **inputs)

        def plan(share: float) -> Pass:
            attended = references if share < 1 else ()
            return Pass(prompts, plain if attended else 0, attended, share, keys if record and share < 1 else None)

        plain = 2 if references and min(config.self_attention, config.controlnet_self_attention) < 1 else 0
        control = plan(config.controlnet_self_attention)
        down, mid = run(
            self.controlnet, control, controlnet_cond=conditioning, conditioning_scale=config.controlnet_scale
        )
        main = replace(plan(config.self_attention), plain=plain)
        if control.plain != plain:  # A ControlNet that ignores the references serves both kinds of row.
            down, mid = [main.rows(residual) for residual in down], main.rows(mid)
        (output,) = run(self.unet, main, down_block_additional_residuals=down, mid_block_additional_residual=mid)

        noise = output.to(latent.dtype)
        if self.scheduler.config.prediction_type == "v_prediction":
            alpha = float(self.scheduler.alphas_cumprod[time])
            noise = math.sqrt(alpha) * noise + math.sqrt(1 - alpha) * latent
        return Prediction(noise[:2], noise[plain:], keys)
