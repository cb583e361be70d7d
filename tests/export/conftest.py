import pytest
import torch

from tests.tools import load_run


@pytest.fixture(scope="package")
def run(textured_run):
    return load_run(textured_run)


@pytest.fixture(scope="package")
def cameras(run):
    return run.cameras[::8]


@pytest.fixture(scope="package")
def edited(scene):
    """Waves of strong colour, some twenty pixels long, that no mirroring or turning leaves the same."""
    texels, directions = scene.texels, torch.tensor([[0.2, 0.05, 0.1], [-0.1, 0.2, 0.05], [0.05, -0.1, 0.2]])
    return scene.wearing(texels.to_image(0.5 + 0.35 * (texels.positions / texels.width @ directions).sin()))


@pytest.fixture(scope="package")
def edited_run(run, edited, tmp_path_factory):
    return run.save(edited, tmp_path_factory.mktemp("edited")).parent
