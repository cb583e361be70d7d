"""Load a model of transformers' or diffusers', or say why not."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Without its reports and progress bars. The caller's settings come back afterwards."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def load_network(kind: Any, source: str, device: torch.device, **options: object) -> Any:
    """Frozen, and with every weight from `source`. The libraries would only warn, and leave the missing ones random."""
    with quiet_transformers():
        network, report = kind.from_pretrained(source, output_loading_info=True, **options)
    if report["missing_keys"]:
        raise ValueError(f"it lacks {len(report['missing_keys'])} of a {type(network).__name__}'s weights")
    return network.to(device).eval().requires_grad_(False)
