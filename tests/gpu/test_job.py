"""A whole job on a GPU. Where there is none, a pretended one refuses every tensor that CUDA would."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch

import threedswap_ns as ts
from benchmarks.diffusion import MINIATURE, folder_config
from tests.gpu.pretend import WrongDevice, pretend_gpu
from tests.tools import picture, psnr
from threedswap_ns.commands.demo_scene import write_demo_scene
from threedswap_ns.images import read_image
from threedswap_ns.texture.maps import Material
from threedswap_ns.texture.paint import Brush, Decal, paint, pick, stamp, trace
from threedswap_ns.texture.parameters import MaterialParameters
from threedswap_ns.texture.preview import MaterialPreview, highlighted
from threedswap_ns.training import selection


@pytest.fixture
def gpu():
    with nullcontext() if torch.cuda.is_available() else pretend_gpu():
        yield


class NotBrown:
    """A segmenter for the jug on its floor."""

    def __init__(self, *_):
        pass

    def look(self, image):
        return lambda prompt: ((image[..., 2] > 0.85 * image[..., 0])[None], image.new_tensor([0.9]))


@pytest.fixture(scope="module")
def floor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("floor")
    write_demo_scene(folder, size=128, views=16, ground=True)
    return folder


@pytest.mark.parametrize(
    "mistake",
    [
        lambda there: there + torch.ones(3),
        lambda there: torch.cat([there, torch.ones(3)]),
        lambda there: torch.ones(3)[there > 0],
        lambda there: there[1:].numpy(),
        lambda there: torch.zeros(()).add_(there.sum()),
        lambda there: torch.rand(3, device=there.device, generator=torch.Generator()),
    ],
)
def test_a_tensor_on_the_wrong_device_is_refused(gpu, mistake):
    there = torch.ones(3, device="cuda") * torch.tensor(2.0)
    assert there[torch.tensor([0])].is_cuda and not there.cpu().is_cuda
    with pytest.raises((WrongDevice, RuntimeError, TypeError)):
        mistake(there)


def test_a_scene_is_reconstructed_swapped_shaded_painted_and_exported(gpu, floor, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "Sam", NotBrown)
    run = ts.reconstruct(floor, steps=200, most_pixels=10_000)
    jug = read_image(floor / "masks/view_00.png", "mask")[..., 0] > 0.5
    camera = run.cameras["view_00"].resized(128, 128)

    def likeness(run, name):
        drawn = run.render(camera)["rgb"]
        assert drawn.is_cuda
        return psnr(drawn.cpu()[jug], picture(floor / name)[jug])

    assert likeness(run, "images/view_00.png") > 17
    swapped = run.swap(floor / "reference.png", geometry_steps=3)
    assert likeness(swapped, "reference.png") > 20
    swapped.save(tmp_path / "run")
    shaded = ts.load(tmp_path / "run").with_material(floor / "reference.png")
    for kind in ("glb", "png", "ply", "hdr"):
        shaded.export(tmp_path / f"jug.{kind}")
    assert likeness(swapped.with_texture(tmp_path / "jug.png"), "reference.png") == pytest.approx(
        likeness(shaded, "reference.png"), abs=1
    )
    gold = run.swap(floor / "reference.png", roughness=0.3, metallic=1).with_finish(environment=tmp_path / "jug.hdr")
    outputs = dict(gold.render(camera))
    assert all(image.is_cuda for image in outputs.values()) and outputs["metallic"].cpu()[jug].mean() > 0.8
    on_cpu = ts.load(tmp_path / "run", device="cpu").render("view_03")["rgb"]
    assert psnr(on_cpu, swapped.render("view_03")["rgb"].cpu()) > 45

    scene, brush, moss = swapped._saved.state.scene, Brush((1.0, 0.0, 1.0), 0.1), picture(floor / "reference.png")
    ends = [pick(scene, camera.position, camera.rays()[70, x])[0] for x in (58, 70)]
    edits = (
        paint(scene, trace(scene, camera.position, *ends, brush), brush),
        stamp(scene, camera.position, ends[0], Decal(torch.ones(8, 8, 4), 0.2)),
        MaterialPreview(scene, Material(moss)).laid(MaterialParameters()),
        highlighted(scene),
    )
    assert all((edit.render(camera).rgb - scene.render(camera).rgb).abs().max() > 0.2 for edit in edits)


def test_cut_out_photos_are_reconstructed_and_edited_by_diffusion(gpu, capture):
    run = ts.reconstruct(capture, steps=100)
    precision = "auto" if torch.cuda.is_available() else "float32"
    few = replace(folder_config(MINIATURE), diffusion_steps=4, tuning_steps=2, rounds=1, precision=precision)
    swapped = run.swap(capture / "reference.png", prompt="green clouds", key_views=3, diffusion=few)
    for each, name in ((run, "images/view_00.png"), (swapped, "reference.png")):
        assert psnr(each.render("view_00")["rgb"].cpu(), picture(capture / name)) > 20
