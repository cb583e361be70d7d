"""A job, or a saved run, behind nerfstudio's Pipeline."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import torch
from nerfstudio.pipelines.base_pipeline import Pipeline, VanillaPipeline

from threedswap_ns.errors import UserError
from threedswap_ns.plugin.config import TexturePipelineConfig
from threedswap_ns.plugin.datamanager import PhotoDataManager
from threedswap_ns.plugin.dataset import SCENE_BOX
from threedswap_ns.plugin.model import TextureModel
from threedswap_ns.process import tune_process
from threedswap_ns.run.saved import SavedRun
from threedswap_ns.terminal.messages import refusing, show_log
from threedswap_ns.training.device import choose_device
from threedswap_ns.training.job import Job
from threedswap_ns.training.options import SwapOptions
from threedswap_ns.viewer.hook import PanelHook
from threedswap_ns.viewer.subject import Subject


@cache
def _provide_ffmpeg() -> tempfile.TemporaryDirectory[str]:
    """ns-render looks for it on the PATH, and only after it has built the pipeline."""
    folder = tempfile.TemporaryDirectory(prefix="threedswap-")
    link = Path(folder.name) / ("ffmpeg.exe" if sys.platform == "win32" else "ffmpeg")
    (shutil.copy if sys.platform == "win32" else os.symlink)(imageio_ffmpeg.get_ffmpeg_exe(), link)
    os.environ["PATH"] = os.environ.get("PATH", "") + os.pathsep + folder.name
    return folder


class TexturePipeline(VanillaPipeline):
    config: TexturePipelineConfig
    datamanager: PhotoDataManager
    model: TextureModel

    def __init__(
        self, config: TexturePipelineConfig, device: torch.device | str, test_mode: Any = "val", **_: Any
    ) -> None:
        Pipeline.__init__(self)
        self.config, self.test_mode, self.world_size = config, test_mode, 1
        show_log()
        tune_process()
        if config.datamanager.saved:
            # nerfstudio's commands that read a run take a GPU whenever there is one, and have no option for it.
            device = choose_device() if torch.device(device).type == "cuda" else device
            if shutil.which("ffmpeg") is None:
                _provide_ffmpeg()
        self.datamanager = config.datamanager.setup(device=device, test_mode=test_mode)
        self._model = config.model.setup(scene_box=SCENE_BOX, num_train_data=0, test_mode=test_mode).to(device)
        self.panel = PanelHook()

    def _show(self, run: SavedRun, job: Job | None) -> Subject:
        options = self.config if isinstance(self.config, SwapOptions) else SwapOptions()
        self.panel.subject = subject = Subject(run, job, options, self.config.object)
        self.config.model.sh_degree = run.state.settings.sh_degree
        return subject

    def begin(self, job: Job) -> None:
        self.datamanager.capture, self.datamanager.images = job.capture, job.images
        self._show(SavedRun(job.state(), job.capture), job)
        self.model.source = self.model.in_viewer = job.scene

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        """The checkpoint is read again, with the folder that a migration needs."""
        with refusing():
            run = self.datamanager.open_run(step)

        def shown() -> Any:
            with refusing(run=run.checkpoint and run.checkpoint.parent.parent):
                return run.state.shown()

        self.model.source, self.model.in_viewer = shown, self._show(run, None).scene

    def get_average_eval_image_metrics(self, *args: Any, **kwargs: Any) -> Any:
        with refusing(lambda name: "the data in the run's config.yml" if name == "data" else None):
            self.datamanager.capture.require_photos()
            if not self.datamanager.fixed_indices_eval_dataloader:
                raise UserError("The capture has too few photos to hold any out, so there is nothing to evaluate on.")
        return super().get_average_eval_image_metrics(*args, **kwargs)
