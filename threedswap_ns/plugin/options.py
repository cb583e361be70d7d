"""Between ns-train's options and the core's."""

import dataclasses
from pathlib import Path
from typing import Any

import torch
import yaml

from threedswap_ns.errors import UserError
from threedswap_ns.plugin.config import RunConfig, TextureModelConfig
from threedswap_ns.plugin.dataparser import photo_scale
from threedswap_ns.run import config_file
from threedswap_ns.run.folder import checkpoints, find_checkpoint, read_run
from threedswap_ns.run.saved import SavedRun
from threedswap_ns.texture.parameters import is_color
from threedswap_ns.training.job import Job, Order
from threedswap_ns.training.options import SwapOptions
from threedswap_ns.training.settings import Settings
from threedswap_ns.writing import write_files

_OF_THE_MODEL = [field.name for field in dataclasses.fields(Settings) if hasattr(TextureModelConfig, field.name)]
_WHERE_TO, _WHAT_FROM = ("output_dir", "experiment_name", "timestamp"), ("load_dir", "load_step", "load_checkpoint")


def _resolve_paths(config: Any) -> None:
    """Make every path in the options absolute, so that they mean the same from any working directory."""
    for name, value in vars(config).items():
        if (
            isinstance(value, Path)
            and value != Path()
            and not is_color(value)
            and not name.startswith("relative_")
            and not name.endswith("_path")
        ):
            setattr(config, name, value.expanduser().resolve())
        elif hasattr(value, "resolved"):
            setattr(config, name, value.resolved())
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            _resolve_paths(value)


def _find_loaded(config: RunConfig) -> Path | None:
    source = config.load_dir or config.load_checkpoint
    return source and (find_checkpoint(source, config.load_step) if config.load_dir else source)


def _follow_command_line(config: RunConfig, typed: RunConfig, own: Path, device: torch.device) -> None:
    """ns-train drops its command line for `--load-config`. That still says which run to go on from, and where to."""
    where_to = {name: value for name in _WHERE_TO if (value := getattr(typed, name)) != getattr(RunConfig, name)}
    loading = typed.load_dir or typed.load_checkpoint
    if loading:
        vars(config).update({name: getattr(typed, name) for name in _WHAT_FROM})
    if typed.data:
        config.data = config.pipeline.datamanager.data = typed.data
    saved = checkpoints(own / config.relative_model_dir)
    if saved and not (loading and _find_loaded(config) != saved[-1]) and not read_run(saved[-1], device).state.finished:
        config.load_dir, config.load_step, loading = saved[-1].parent, None, own
        config.run_dir = None if where_to else own
    if config.run_dir is None and (loading or where_to):
        vars(config).update({"timestamp": RunConfig.timestamp} | where_to)
        config.set_timestamp()


def prepare(config: RunConfig, device: torch.device) -> None:
    """Settle where the run goes."""
    typed, own = config.typed, config.run_dir
    config.typed = config.run_dir = config.pipeline.datamanager.saved = None
    if typed and own:
        _follow_command_line(config, typed, own, device)
    _resolve_paths(config)
    config.output_dir = config.output_dir.resolve()


def load(config: RunConfig, device: torch.device) -> SavedRun | None:
    """The run to go on from. A run's folder is written to again only to finish that run."""
    checkpoint, folder = _find_loaded(config), config.get_base_dir()
    loaded = read_run(checkpoint, device) if checkpoint else None
    if checkpoints(config.get_checkpoint_dir()):
        if not checkpoint or not loaded or checkpoint.parent != config.get_checkpoint_dir():
            raise UserError(f"{folder} already holds a run. Choose another `output`, or give it as --load-dir.")
        if loaded.state.finished:
            raise UserError(f"The run in {folder} is finished. To build on it, choose another `output`.")
    return loaded


def order_of(config: RunConfig) -> Order:
    pipeline, manager = config.pipeline, config.pipeline.datamanager
    settings = {name: getattr(pipeline.model, name) for name in _OF_THE_MODEL}
    settings |= {
        "steps": config.max_num_iterations,
        "most_pixels": manager.most_pixels,
        "photo_scale": photo_scale(manager),
    }
    if isinstance(pipeline, SwapOptions):
        pipeline.prompt = pipeline.prompt or config.prompt or ""
    swap = pipeline if isinstance(pipeline, SwapOptions) else None
    return Order(
        settings=settings, object=pipeline.object, load_splat=pipeline.load_splat, swap=swap, seed=config.machine.seed
    )


def write_config(config: RunConfig, job: Job, loaded: SavedRun | None) -> None:
    """With what was left out filled in, so that it records what the run did."""
    settings, manager = job.plan.settings, config.pipeline.datamanager
    vars(config.pipeline.model).update({name: getattr(settings, name) for name in _OF_THE_MODEL})
    config.max_num_iterations, manager.most_pixels, manager.data = (
        settings.steps,
        settings.most_pixels,
        job.capture.data,
    )
    if loaded and config.load_step is not None:  # nerfstudio's commands would look for that step in this run.
        config.load_dir, config.load_step, config.load_checkpoint = None, None, loaded.checkpoint
    write_files({config.get_base_dir() / config_file.NAME: yaml.dump(config).encode()})
