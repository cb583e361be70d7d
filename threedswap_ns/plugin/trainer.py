"""nerfstudio's Trainer, running a job until it is done."""

import shlex
import sys
from contextlib import ExitStack
from threading import Lock
from typing import Any

import torch
from nerfstudio.engine.trainer import Trainer

from threedswap_ns.errors import UserError
from threedswap_ns.plugin import options
from threedswap_ns.plugin.config import RunConfig
from threedswap_ns.plugin.dataparser import open_capture
from threedswap_ns.plugin.pipeline import TexturePipeline
from threedswap_ns.progress import log
from threedswap_ns.run.folder import checkpoints, claimed, write_checkpoint
from threedswap_ns.run.saved import SavedRun
from threedswap_ns.terminal.display import Display
from threedswap_ns.terminal.messages import refusing
from threedswap_ns.terminal.stopping import StoppedError, Stopper
from threedswap_ns.training.device import choose_device
from threedswap_ns.training.job import Job
from threedswap_ns.viewer.access import admit_own_pages_only
from threedswap_ns.viewer.icons import list_icons_once


class StagedTrainer(Trainer):
    config: RunConfig
    pipeline: TexturePipeline
    job: Job

    _done = False
    """Whether the finished run has been saved."""

    def __init__(self, config: RunConfig, local_rank: int = 0, world_size: int = 1) -> None:
        with refusing():
            if world_size > 1:
                raise UserError("These methods train on one device. Leave --machine.num-devices at 1.")
            options.prepare(config, choose_device(config.machine.device_type))
        super().__init__(config, local_rank, world_size)

    def setup(self, test_mode: Any = "val") -> None:
        if self.config.is_viewer_enabled():
            admit_own_pages_only(self.config.viewer)
            list_icons_once()
        with refusing(), ExitStack() as stack:
            stack.enter_context(claimed(self.base_dir))
            try:
                super().setup(test_mode)
            except KeyboardInterrupt:
                sys.exit("Stopped before training began.")
            self._claim = stack.pop_all()
        # The viewer keeps the old lock. It draws snapshots, so it need not wait for a long stage.
        self.train_lock = Lock()

    def setup_optimizers(self) -> Any:
        """This is the first hook after the pipeline exists, so all that can be checked is, before the viewer starts."""
        config, device = self.config, torch.device(self.device)
        loaded = options.load(config, device)
        self._loaded = loaded.checkpoint if loaded else None
        if loaded:
            self._start_step = loaded.step + 1
            log.info(f"Loaded {loaded.checkpoint}")
        capture = open_capture(config.pipeline.datamanager, loaded, device)
        self.job = Job(capture, loaded.state if loaded else None, options.order_of(config), self.base_dir)
        options.write_config(config, self.job, loaded)
        self.pipeline.begin(self.job)
        return super().setup_optimizers()

    def _load_checkpoint(self) -> None:
        """`setup_optimizers` has."""

    def _how_to_go_on(self) -> str:
        source = self.checkpoint_dir if checkpoints(self.checkpoint_dir) else self._loaded and self._loaded.parent
        return f"Run the same command with --load-dir {shlex.quote(str(source))} to go on." if source else ""

    def train(self) -> None:
        planned, self.step = self.config.max_num_iterations, self._start_step
        # The job says when it is done: a swap adds steps, and a loaded run needs fewer.
        self.config.max_num_iterations = sys.maxsize // 2
        self._stopper = Stopper(idle=lambda: self.training_state == "paused" or self._done)
        with refusing(afterword=self._how_to_go_on), self._claim, self._stopper, Display() as self._display:
            try:
                super().train()
            except (StoppedError, KeyboardInterrupt) as stop:
                if self._done:
                    return
                # After a second Ctrl-C a step may be half done, so the last checkpoint stands.
                if isinstance(stop, StoppedError):
                    self.save_checkpoint(self.step)
                sys.exit(f"Stopped. {self._how_to_go_on()}")
            finally:
                self.config.max_num_iterations = planned

    def _progress(self, activity: str, fraction: float) -> None:
        """Work reports its progress only where its state is whole."""
        try:
            self._display(activity, fraction)
        except (OSError, SystemExit):  # rich exits when its pipe is broken.
            self._stopper.hang_up()
        self._stopper.check()

    def train_iteration(self, step: int) -> tuple[torch.Tensor, dict[str, torch.Tensor], dict[str, torch.Tensor]]:
        manager = self.pipeline.datamanager
        terms, stage_ended = self.job.step(self._progress, lambda number: manager.next_train(number)[1]["photo"])
        self.stop_training = self.job.finished
        if stage_ended and not self.stop_training:
            self.save_checkpoint(step)
        return sum(terms.values(), torch.zeros((), device=self.device)), terms, {}

    def eval_iteration(self, step: int) -> None:
        """A swap may run without the photos."""
        if self.job.plan.start:
            super().eval_iteration(step)

    def save_checkpoint(self, step: int) -> None:
        config, run = self.config, SavedRun(self.job.state(), self.job.capture, step=step)
        write_checkpoint(run, self.base_dir, config.relative_model_dir, not config.save_only_latest_checkpoint)
        self._done = self.job.finished
