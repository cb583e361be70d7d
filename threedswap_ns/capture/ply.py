"""Read a .ply file's vertices."""

from pathlib import Path

import numpy as np
from jaxtyping import Shaped


def read_vertices(path: Path) -> dict[str, Shaped[np.ndarray, "n"]]:
    """Each property, by name."""
    from trimesh.exchange.ply import load_ply

    with path.open("rb") as file:
        loaded = load_ply(file, skip_materials=True)
    if "vertices" not in loaded:
        return dict.fromkeys("xyz", np.empty(0))
    vertices = loaded["metadata"]["_ply_raw"]["vertex"]
    return {name: vertices["data"][name].reshape(-1) for name in vertices["properties"]}
