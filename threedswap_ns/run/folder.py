"""Find, read and write a run's files."""

import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from threedswap_ns.errors import UserError
from threedswap_ns.run import config_file
from threedswap_ns.run.format import Plain, decode_capture, decode_state, encode
from threedswap_ns.run.migration import migrate
from threedswap_ns.run.saved import SavedRun
from threedswap_ns.writing import write_files

MODELS = Path("nerfstudio_models")
"""Where nerfstudio looks for checkpoints, unless it is told otherwise."""
_CHECKPOINT = re.compile(r"step-\d+\.ckpt")


def checkpoints(folder: Path) -> list[Path]:
    """Those in a folder of checkpoints, oldest first."""
    return sorted(path for path in folder.glob("step-*.ckpt") if _CHECKPOINT.fullmatch(path.name))


def find_checkpoint(path: Path, step: int | None = None) -> Path:
    """The newest, or that of `step`. `path` is a run's folder, its config.yml, its checkpoints' folder or one."""
    path = path.expanduser().resolve()
    if path.suffix == ".ckpt" and path.is_file():
        return path
    folder = path.parent if path.is_file() else path
    found = checkpoints(folder) or checkpoints(folder / MODELS)
    if path.is_file() or (not found and (folder / config_file.NAME).is_file()):
        options = config_file.read_options(path if path.is_file() else folder / config_file.NAME)
        found = checkpoints(folder / options.get("relative_model_dir", MODELS))
    found = [checkpoint for checkpoint in found if step is None or checkpoint.name == f"step-{step:09d}.ckpt"]
    if not found:
        raise UserError(f"There is no checkpoint in {folder}. Give a run's folder, or its config.yml.")
    return found[-1]


def _read_checkpoint(path: Path) -> tuple[int, Plain]:
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        return saved["step"], saved["pipeline"]
    except FileNotFoundError as error:
        raise UserError(f"There is no {path}. Give a run's folder.") from error
    except (OSError, RuntimeError, EOFError, LookupError, ValueError, TypeError, pickle.UnpicklingError) as error:
        raise UserError(
            f"{path} is not a whole checkpoint of these methods. For splatfacto's, use `load_splat`."
        ) from error


def read_run(checkpoint: Path, device: torch.device) -> SavedRun:
    """Nothing of its capture is read."""
    step, saved = _read_checkpoint(checkpoint)
    folder, saved = checkpoint.parent.parent, migrate(saved, checkpoint)
    config = folder / config_file.NAME
    state, capture = decode_state(saved, device), decode_capture(saved["capture"], folder, device)
    return SavedRun(state, capture, config.read_bytes() if config.is_file() else None, checkpoint, step)


def write_checkpoint(run: SavedRun, folder: Path, models: Path = MODELS, keep_older: bool = False) -> None:
    path, state = folder / models / f"step-{run.step:09d}.ckpt", encode(run.state, run.capture, folder)
    # nerfstudio reads every name in the checkpoints' folder as a step, so the file is made outside it.
    write_files({path: lambda file: torch.save({"step": run.step, "pipeline": state}, file)}, staging=folder)
    for older in () if keep_older else set(checkpoints(path.parent)) - {path}:
        older.unlink()


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Be the only one to write a run there. If nothing is written, no folder is left behind."""
    made, lock = (
        [path for path in (folder, *folder.parents) if not path.exists()],
        FileLock(folder / ".lock", timeout=0),
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise UserError(f"Another run is writing to {folder}. Wait for it, or choose another `output`.") from error
    except OSError as error:
        raise UserError(f"Cannot write {folder}: {error.strerror}. Choose another `output`.") from error
    try:
        yield
    finally:
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()
        with suppress(OSError):
            for path in made:
                path.rmdir()


def check_vacant(folder: Path) -> None:
    if (folder / config_file.NAME).exists() or checkpoints(folder / MODELS):
        raise UserError(f"{folder} already holds a run. Choose another `output`.")


def save_as_new_run(run: SavedRun, folder: Path) -> Path:
    """Write a run that loads like any other, and return its config.yml. No run is ever overwritten."""
    folder = folder.expanduser().resolve()
    with claimed(folder):
        check_vacant(folder)
        write_checkpoint(run, folder)
        write_files({folder / config_file.NAME: config_file.for_new_run(run.config, folder)})
    return folder / config_file.NAME
