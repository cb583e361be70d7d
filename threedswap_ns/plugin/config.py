"""Every option of the two methods. A saved run names these classes, so they stay in this module.

Nothing heavy is imported here: nerfstudio loads it for every command.
"""

from __future__ import annotations

import importlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, MachineConfig, ViewerConfig
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanagerConfig
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.models.base_model import ModelConfig
from nerfstudio.pipelines.base_pipeline import VanillaPipelineConfig
from tyro.conf import Suppress

from threedswap_ns.plugin.datamanager import PhotoDataManager, SwapDataManager
from threedswap_ns.plugin.loading import being_loaded
from threedswap_ns.training.options import ObjectOptions, SwapOptions, Uv
from threedswap_ns.viewer.access import LOOPBACK, admit_own_pages_only, default_to_loopback
from threedswap_ns.viewer.icons import list_icons_once


def _late(module: str) -> Any:
    return importlib.import_module(f"threedswap_ns.plugin.{module}")


@dataclass
class PhotoDataManagerConfig(FullImageDatamanagerConfig):
    """The capture."""

    _target: type = field(default_factory=lambda: PhotoDataManager)
    most_pixels: int | None = None
    """Larger photos are reduced to this many pixels: by default 520000 on a CPU and 2100000 on a GPU."""
    saved: Suppress[Any] = None
    """For a command that reads a run: that run's folder of checkpoints, and the `data` that its options named."""
    masks_on_gpu: Suppress[bool] = False
    images_on_gpu: Suppress[bool] = False
    eval_num_images_to_sample_from: Suppress[int] = -1
    eval_num_times_to_repeat_images: Suppress[int] = -1
    eval_image_indices: Suppress[Any] = None
    cache_images: Suppress[Any] = "cpu"
    cache_images_type: Suppress[Any] = "uint8"
    max_thread_workers: Suppress[Any] = None
    train_cameras_sampling_strategy: Suppress[Any] = "random"
    fps_reset_every: Suppress[int] = 100


@dataclass
class SwapDataManagerConfig(PhotoDataManagerConfig):
    """The capture."""

    _target: type = field(default_factory=lambda: SwapDataManager)


@dataclass
class TextureModelConfig(ModelConfig):
    """The surfels and their texture. What is left out is the loaded run's, or else suits the device."""

    uv: Uv | None = None
    """The UV map: charts for any shape (the default), Texture-GS's learned sphere, or none, for plain surfels."""
    sh_degree: int | None = None
    """Of the view-dependent colour, from 0 to 3, which is the default."""
    surfels_per_pixel: float | None = None
    """The budget of surfels, for each pixel of a photo that shows something."""
    most_surfels: int | None = None
    """The budget's ceiling."""
    most_object_surfels: int | None = None
    """The most surfels that wear the texture."""
    texture_size: int | None = None
    """The texture's side. By default a texel is a little smaller than a photo's pixel."""
    enable_collider: Suppress[bool] = False
    collider_params: Suppress[Any] = None
    loss_coefficients: Suppress[Any] = None
    eval_num_rays_per_chunk: Suppress[int] = 4096
    prompt: Suppress[Any] = None

    def setup(self, **kwargs: Any) -> Any:
        return _late("model").TextureModel(self, **kwargs)


@dataclass
class ObjectConfig(ObjectOptions):
    __doc__ = ObjectOptions.__doc__


@dataclass
class TexturePipelineConfig(VanillaPipelineConfig):
    """Reconstruction."""

    datamanager: PhotoDataManagerConfig = field(default_factory=PhotoDataManagerConfig)
    model: TextureModelConfig = field(default_factory=TextureModelConfig)
    object: ObjectConfig = field(default_factory=ObjectConfig)
    load_splat: Path | None = None
    """Start from a splatfacto checkpoint or a 3DGS .ply of the same capture."""

    def setup(self, **kwargs: Any) -> Any:
        return _late("pipeline").TexturePipeline(self, **kwargs)


@dataclass
class SwapPipelineConfig(SwapOptions, TexturePipelineConfig):
    """Reconstruction, then the swap."""

    datamanager: SwapDataManagerConfig = field(default_factory=SwapDataManagerConfig)


@dataclass
class RunConfig(TrainerConfig):
    """A run."""

    pipeline: TexturePipelineConfig = field(default_factory=TexturePipelineConfig)
    max_num_iterations: int | None = None  # type: ignore[assignment]
    """The length of the reconstruction. It scales every stage and drops none. By default it suits the device."""
    steps_per_eval_batch: int = 0
    steps_per_eval_image: int = 1000
    steps_per_eval_all_images: int = 0
    machine: MachineConfig = field(
        default_factory=lambda: MachineConfig(device_type="cuda" if torch.cuda.is_available() else "cpu")
    )
    logging: LoggingConfig = field(
        default_factory=lambda: LoggingConfig(
            steps_per_log=50, local_writer=LocalWriterConfig(enable=False), profiler="none"
        )
    )
    viewer: ViewerConfig = field(
        default_factory=lambda: ViewerConfig(websocket_host=LOOPBACK, quit_on_train_completion=True)
    )
    optimizers: Suppress[Any] = field(default_factory=dict)
    run_dir: Suppress[Path | None] = None
    """Where the run is, when it is not under `output_dir`."""
    typed: Suppress[Any] = None
    """With `ns-train --load-config`, the options of the command line."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A run is where its config.yml is, whatever that says."""
        vars(self).update(vars(type(self)()) | state)
        if loading := being_loaded():
            self.run_dir, self.typed = loading.path.parent if loading.path else self.run_dir, loading.typed
            self.pipeline.datamanager.saved = self.get_checkpoint_dir(), self.pipeline.datamanager.data

    def __setattr__(self, name: str, value: Any) -> None:
        """ns-viewer assigns its own viewer's options over the run's, just before it starts to listen."""
        if name == "viewer" and name in vars(self):
            default_to_loopback(value)
            admit_own_pages_only(value)
            list_icons_once()
        super().__setattr__(name, value)

    def setup(self, **kwargs: Any) -> Any:
        return _late("trainer").StagedTrainer(self, **kwargs)

    def get_base_dir(self) -> Path:
        return self.run_dir or super().get_base_dir()

    def print_to_terminal(self) -> None:
        """The options are in config.yml, and would bury an error here."""

    def save_config(self) -> None:
        """The trainer saves the options once it has checked them, so that a refused command leaves nothing behind."""


@dataclass
class SwapRunConfig(RunConfig):
    """A run."""

    pipeline: SwapPipelineConfig = field(default_factory=SwapPipelineConfig)
