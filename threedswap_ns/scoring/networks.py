"""The pretrained networks that compare two pictures."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.editing.diffusion.clip import Clip, load_open_clip
from threedswap_ns.pretrained import load_network

Square = Float[Tensor, "side side 3"]
Comparison = Callable[[Square, Square], float]

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_BACKBONES = {"alex": "AlexNet_Weights.IMAGENET1K_V1", "vgg": "VGG16_Weights.IMAGENET1K_V1"}


def _cosine_of(features: Callable[[Square], Tensor]) -> Comparison:
    return lambda first, second: float(F.cosine_similarity(features(first), features(second), dim=0))


def load_clip(source: str, device: torch.device) -> Comparison:
    """The cosine between CLIP's features."""
    return _cosine_of(Clip.of(load_open_clip(source), device, torch.float32).of_image)


def load_dinov2(source: str, device: torch.device) -> Comparison:
    """The cosine between DINOv2's class tokens."""
    from transformers import Dinov2Model

    model = load_network(Dinov2Model, source, device)

    def features(image: Square) -> Tensor:
        pixels = (image - image.new_tensor(_MEAN)) / image.new_tensor(_DEVIATION)
        return model(pixels.permute(2, 0, 1)[None]).pooler_output[0]

    return _cosine_of(features)


def load_lpips(net: Literal["alex", "vgg"], weights: Path | None, device: torch.device) -> Comparison:
    """`weights` is torchvision's file for the backbone, which by default torchvision downloads."""
    from torchmetrics.functional.image.lpips import _LPIPS
    from torchvision.models import get_weight

    if weights is None:
        state = get_weight(_BACKBONES[net]).get_state_dict(progress=False, check_hash=True)
    else:
        state = torch.load(weights, map_location="cpu", weights_only=True)
    # The public class cannot take a file. Its backbone is torchvision's layers, by number, in slices.
    model = _LPIPS(net=net, pnet_rand=True)
    model.net.load_state_dict({key: state[f"features.{key.partition('.')[2]}"] for key in model.net.state_dict()})
    model = model.to(device)
    return lambda *pair: float(model(*(image.permute(2, 0, 1)[None] for image in pair), normalize=True))
