"""Serve whole photos, and during a swap the edited views that replace them.

A saved run names these classes, and every nerfstudio command loads them, so they import the core only when it is used.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.datamanagers.base_datamanager import VanillaDataManager
from nerfstudio.data.utils.dataloaders import FixedIndicesEvalDataloader

from threedswap_ns.errors import UserError

if TYPE_CHECKING:
    from threedswap_ns.capture.capture import Capture
    from threedswap_ns.plugin.config import PhotoDataManagerConfig
    from threedswap_ns.plugin.dataset import PhotoDataset
    from threedswap_ns.run.saved import SavedRun
    from threedswap_ns.training.images import TrainingImages

Batch = tuple[Cameras, dict[str, Any]]


class PhotoDataManager(VanillaDataManager):
    """It takes nothing from `VanillaDataManager` but the name, which `ns-render spiral` asks for."""

    config: PhotoDataManagerConfig  # type: ignore[assignment]
    capture: Capture
    images: TrainingImages
    """A training run sets both. A saved run has its own cameras."""

    def __init__(
        self, config: PhotoDataManagerConfig, device: torch.device | str = "cpu", test_mode: Any = "val", **_: Any
    ) -> None:
        torch.nn.Module.__init__(self)
        self.config, self.device, self.test_mode, self.world_size, self.eval_count = config, device, test_mode, 1, 0
        self.test_split = "val" if test_mode == "val" else "test"
        if config.saved:
            from threedswap_ns.terminal.messages import refusing

            with refusing():
                self.open_run()

    def open_run(self, step: int | None = None) -> SavedRun:
        """The saved run, with its capture where the command or its options say that it now is."""
        from threedswap_ns.plugin import dataparser
        from threedswap_ns.run.folder import find_checkpoint, read_run

        config, checkpoint = self.config, find_checkpoint(self.config.saved[0], step)
        if (run := vars(self).get("_run")) is None or run.checkpoint != checkpoint:
            run, data, read = (
                read_run(checkpoint, torch.device(self.device)),
                dataparser.data_of(config),
                dataparser.reader(config),
            )
            if config.data != config.saved[1]:
                run = run.reopened(data, read=read)
            elif data and data != run.capture.data and data.exists():
                with suppress(UserError):
                    run = run.reopened(data, read=read)
            self._run = run = run.with_cameras(read)
            settings = run.state.settings
            scale = dataparser.photo_scale(config) or settings.photo_scale
            self.capture = run.capture.reduced(scale, config.most_pixels or settings.most_pixels)
        return run

    def _dataset(self, split: str) -> PhotoDataset:
        from threedswap_ns.plugin.dataset import PhotoDataset

        return PhotoDataset(self.capture, split)

    @cached_property
    def train_dataset(self) -> PhotoDataset:  # type: ignore[override]
        return self._dataset("train")

    @cached_property
    def eval_dataset(self) -> PhotoDataset:  # type: ignore[override]
        return self._dataset(self.test_split)

    @cached_property
    def train_dataparser_outputs(self) -> Any:  # type: ignore[override]
        return self.train_dataset._dataparser_outputs

    def get_datapath(self) -> Path:
        """The viewer's Render tab keeps its camera paths here."""
        return self.capture.folder if self.capture.folder.is_dir() else Path.cwd()

    @cached_property
    def _cameras(self) -> dict[str, Cameras]:
        from threedswap_ns.plugin.dataset import to_cameras

        cameras = to_cameras(list(self.capture.frames))
        return {frame.name: cameras[index : index + 1] for index, frame in enumerate(self.capture.frames)}

    def next_train(self, step: int) -> Batch:  # type: ignore[override]
        photo = self.images.next(step)
        return self._cameras[photo.name], {"image": photo.pixels.permute(1, 2, 0), "photo": photo}

    @cached_property
    def eval_dataloader(self) -> FixedIndicesEvalDataloader:
        dataset = self.eval_dataset if len(self.eval_dataset) else self.train_dataset
        return FixedIndicesEvalDataloader(dataset, device=self.device)

    @cached_property
    def fixed_indices_eval_dataloader(self) -> list[Batch]:
        frames = self.eval_dataset.frames
        return [self.eval_dataloader.get_camera(index) for index, frame in enumerate(frames) if frame.path.is_file()]

    def next_eval_image(self, step: int) -> Batch:
        self.eval_count += 1
        return self.eval_dataloader.get_camera(self.eval_count % len(self.eval_dataset))

    def next_eval(self, step: int) -> Batch:  # type: ignore[override]
        return self.next_eval_image(step)

    def get_train_rays_per_batch(self) -> int:
        width, height = self.capture.frames[0].lens.size
        return width * height

    def get_eval_rays_per_batch(self) -> int:
        return self.get_train_rays_per_batch()

    def get_param_groups(self) -> dict[str, Any]:
        return {}


class SwapDataManager(PhotoDataManager):
    """Once a swap has begun, each step replaces one more training image with its edited view, and serves that."""
