"""The pretrained models that find an object in one photo: SAM 2.1, and an open-vocabulary detector."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from threedswap_ns.errors import UserError
from threedswap_ns.pretrained import load_network, quiet_transformers

_SIDES = {"cuda": 1024, "cpu": 672}
"""At which SAM sees a photo. It was trained at the first. The second fills its windows, in a third of the time."""
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True, eq=False)
class Prompt:
    """In pixels."""

    points: Float[Tensor, "n 2"] | None = None
    on_object: Bool[Tensor, "n"] | None = None
    box: Float[Tensor, "4"] | None = None
    several: bool = False
    """Whether to offer a whole, a part and a lesser part, which suits one point or a rough box, or one answer."""


Candidates = tuple[Bool[Tensor, "k h w"], Float[Tensor, "k"]]
"""Masks, and the confidence in each."""


class Segmenter(Protocol):
    def look(self, image: Float[Tensor, "h w 3"]) -> Callable[[Prompt], Candidates]:
        """Do the slow work on an image once, and return what answers prompts about it."""
        ...


@contextmanager
def _loading(source: str, option: str, otherwise: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError, KeyError, TypeError, AttributeError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(f"Cannot load {source} ({cause}). Give `{option}` its folder, or give {otherwise}.") from error


class Sam:
    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import Sam2Config, Sam2Model

        self.side = _SIDES[device.type]
        with _loading(name, "segmenter", "`masks`"), quiet_transformers():
            config: Any = Sam2Config.from_pretrained(name)
            config.prompt_encoder_config.image_size = self.side
            config.vision_config.backbone_feature_sizes = [[self.side // stride] * 2 for stride in (4, 8, 16)]
            self.model = load_network(Sam2Model, name, device, config=config)
        native = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
        self.half = device.type == "cuda" or native

    @torch.no_grad()
    def look(self, image: Float[Tensor, "h w 3"]) -> Callable[[Prompt], Candidates]:
        height, width, _ = image.shape
        pixels = ((image - image.new_tensor(_MEAN)) / image.new_tensor(_DEVIATION)).permute(2, 0, 1)[None]
        pixels = F.interpolate(pixels, (self.side, self.side), mode="bilinear", antialias=True)
        precision = torch.autocast(image.device.type, torch.bfloat16, enabled=self.half)
        with precision:
            embeddings = self.model.get_image_embeddings(pixels)
        scale = image.new_tensor([self.side / width, self.side / height])

        @torch.no_grad()
        def answer(prompt: Prompt) -> Candidates:
            inputs = {}
            if prompt.points is not None and prompt.on_object is not None:
                inputs["input_points"] = (prompt.points * scale)[None, None]
                inputs["input_labels"] = prompt.on_object.int()[None, None]
            if prompt.box is not None:
                inputs["input_boxes"] = (prompt.box * scale.repeat(2))[None, None]
            output = self.model(
                image_embeddings=[e.float() for e in embeddings], multimask_output=prompt.several, **inputs
            )
            masks = F.interpolate(output.pred_masks[0], (height, width), mode="bilinear")[0] > 0
            return masks, output.iou_scores[0, 0]

        return answer


class Detector:
    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

        with _loading(name, "detector", "a `box`"), quiet_transformers():
            self.processor = AutoProcessor.from_pretrained(name)
            self.model = load_network(AutoModelForZeroShotObjectDetection, name, device)

    @torch.no_grad()
    def find(self, image: Float[Tensor, "h w 3"], words: str) -> tuple[Float[Tensor, "4"], float]:
        """The likeliest box, and its score."""
        pixels = (image * 255).byte().cpu().numpy()
        inputs = self.processor(text=[[f"a photo of {words}"]], images=pixels, return_tensors="pt", truncation=True)
        output = self.model(**inputs.to(image.device))
        found = self.processor.post_process_grounded_object_detection(
            output, threshold=0, target_sizes=[image.shape[:2]]
        )[0]
        return found["boxes"][found["scores"].argmax()], float(found["scores"].max())
