"""The scene as a nerfstudio Model."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.model_components import renderers
from nerfstudio.models.splatfacto import SplatfactoModel
from nerfstudio.viewer.render_state_machine import RenderStateMachine
from torch import Tensor

from threedswap_ns.errors import UserError
from threedswap_ns.export.outputs import model_outputs
from threedswap_ns.export.splats import splat_parameters
from threedswap_ns.geometry.photometric import photometric
from threedswap_ns.plugin.config import TextureModelConfig
from threedswap_ns.raster.harmonics import sh_to_rgb
from threedswap_ns.terminal.messages import refusing
from threedswap_ns.texture.scene import PlainScene
from threedswap_ns.viewer.cameras import to_camera

_NO_RAYS = "Surfels are drawn for whole cameras, not for rays. For a mesh or splats, use `threedswap export`."


class TextureModel(SplatfactoModel):
    """It takes from `SplatfactoModel` only the names that the viewer and `ns-export gaussian-splat` ask for."""

    config: TextureModelConfig  # type: ignore[assignment]
    source: Callable[[], PlainScene]
    """Gives the run's scene, which nothing changes afterwards."""
    in_viewer: Callable[[], PlainScene]
    """What the viewer draws, which has the panel's edits."""

    def populate_modules(self) -> None:
        self.crop_box: OrientedBox | None = None
        self.background_color = torch.zeros(3)
        self._splats: dict[str, Tensor] | None = None

    @property
    def gauss_params(self) -> dict[str, Tensor]:
        """Plain 3D Gaussians with the texture baked in. The viewer reads them too as it starts, so they are split only
        for an export."""
        if self._splats is None:
            exporting = self.kwargs.get("test_mode") == "inference"
            self._splats = splat_parameters(self.source() if exporting else self.in_viewer().plain())
        return self._splats

    @property
    def shs_0(self) -> Tensor:
        """Splatfacto keeps logits instead at degree 0, and we do not."""
        return self.features_dc

    @property
    def colors(self) -> Tensor:
        return sh_to_rgb(self.features_dc)

    def get_param_groups(self) -> dict[str, Any]:
        """The stages step their own optimisers, because surfels come and go."""
        return {}

    def get_training_callbacks(self, training_callback_attributes: Any) -> list[Any]:
        return []

    @torch.no_grad()
    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> Any:
        """Those of `model_outputs`, each of shape (h, w, channels)."""
        if isinstance(threading.current_thread(), RenderStateMachine):
            # The viewer interrupts a frame by raising from a trace function, which could leave a lock held.
            sys.settrace(None)
            # A refusal would end its thread, so other lenses are previewed in perspective.
            scene, camera = self.in_viewer(), replace(camera, camera_type=CameraType.PERSPECTIVE)  # type: ignore[arg-type]
        else:
            scene = self.source()
        shown = None if obb_box is None else obb_box.within(scene.surfels.means).view(-1)
        with refusing():
            view = to_camera(camera, self.device)
        background = renderers.BACKGROUND_COLOR_OVERRIDE
        return model_outputs(scene, view, torch.zeros(3) if background is None else background, shown)

    def get_outputs(self, camera: Any) -> dict[str, Any]:
        with refusing():
            if not isinstance(camera, Cameras):
                raise UserError(_NO_RAYS)
        return self.get_outputs_for_camera(camera)

    def get_outputs_for_camera_ray_bundle(self, camera_ray_bundle: Any) -> dict[str, Tensor]:
        return self.get_outputs(camera_ray_bundle)

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Tensor:
        alpha = outputs["accumulation"]
        return torch.cat([(outputs[output_name] / alpha.clamp(min=1e-6)).clamp(0, 1), alpha], -1)

    def get_image_metrics_and_images(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        """Against the photo as it was taken, so a swap scores low on its object."""
        photo = batch["image"].to(self.device)
        usable = batch["mask"].to(self.device) if "mask" in batch else torch.ones_like(photo[..., :1], dtype=torch.bool)
        ours = outputs["rgb"].where(usable, photo)
        planes = [image.permute(2, 0, 1).contiguous() for image in (ours, photo)]
        metrics = {
            "psnr": float(-10 * (F.mse_loss(ours, photo) / usable.float().mean()).log10()),
            "ssim": 1 - float(photometric(planes[0], planes[1], torch.empty_like(planes[0]), ssim_share=1)),
        }
        return metrics, {"img": torch.cat([photo, outputs["rgb"]], 1), "normals": outputs["normals"]}
