"""What cannot work ends in one line, before training, and leaves nothing behind."""

import shutil

import pytest
import torch
from PIL import Image, ImageOps

from tests.captures.tools import editing
from tests.safety.tools import saved, swap, watching
from tests.tools import command, load_run, train, train_arguments
from threedswap_ns.errors import UserError
from threedswap_ns.geometry import fit
from threedswap_ns.geometry.segment import Detector, Sam
from threedswap_ns.terminal.messages import refusing
from threedswap_ns.texture import limits
from threedswap_ns.texture.maps import Material
from threedswap_ns.texture.material import lay_material
from threedswap_ns.texture.parameters import MaterialParameters


def refusal(capture, output, *args):
    with watching() as seen, pytest.raises(SystemExit) as stop:
        swap(capture, output / "runs", *args)
    message = stop.value.code
    assert message.startswith("Error: ") and "\n" not in message
    assert not seen and not (output / "runs").is_dir()
    return message


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--pipeline.reference", "nowhere.png"], "nowhere.png: No such file"),
        (["--pipeline.reference-view", "view_99"], "no photo named 'view_99'"),
        (["--pipeline.prompt", "moss"], "Words alone need"),
        (["--pipeline.object.masks", "nowhere"], "has no mask that marks anything"),
        (["--pipeline.object.text", "jug"], "Give only one of"),
        (["--pipeline.load-splat", "nowhere.ply"], "nowhere.ply: No such file"),
        (["--pipeline.model.texture-size", 16384], "from 64 to 8192"),
        (["--pipeline.model.most-surfels", 10**9], "to 20000000"),
        (["--pipeline.datamanager.most-pixels", 10**9], "to 36000000"),
        (["--load-dir", "nowhere"], "There is no checkpoint"),
        (["--load-checkpoint", __file__], "not a whole checkpoint"),
    ],
)
def test_options(floor, tmp_path, args, words):
    assert words in refusal(floor, tmp_path, *args)


def test_an_empty_selection(floor, tmp_path):
    Image.new("L", (96, 96)).save(tmp_path / "view_00.png")
    assert "has no mask that marks anything" in refusal(floor, tmp_path, "--pipeline.object.masks", tmp_path)


def test_an_output_folder_that_cannot_be_made(floor, tmp_path):
    (tmp_path / "runs").touch()
    assert "Cannot write" in refusal(floor, tmp_path)


def test_a_run_of_another_capture(floor, unbroken, tmp_path):
    other = shutil.copytree(floor, tmp_path / "other")
    with editing(other) as meta:
        for frame in meta["frames"]:
            frame["transform_matrix"][2][3] += 0.5
    assert "another capture" in refusal(other, tmp_path, "--load-dir", unbroken)


def test_a_run_of_another_object_with_the_same_cameras(floor, tmp_path):
    """Under blender-data, every capture has the same world."""
    run = train(
        "texture-gs", floor, tmp_path / "first", "--pipeline.object.masks", floor / "masks", "blender-data", steps=10
    )
    other = shutil.copytree(floor, tmp_path / "other")
    for path in (other / "images").iterdir():
        ImageOps.mirror(Image.open(path)).save(path)
    assert "another capture" in refusal(other, tmp_path, "--load-dir", run, "blender-data")
    assert "other dataparser options" in refusal(
        floor, tmp_path, "--load-dir", run, "nerfstudio-data", "--scale-factor", 2
    )


@pytest.mark.parametrize("option", ["segmenter", "detector"])
def test_a_folder_of_other_weights_is_no_segmenter(tmp_path, option):
    from transformers import Dinov2Config, Dinov2Model

    Dinov2Model(Dinov2Config(hidden_size=32, num_hidden_layers=1, num_attention_heads=2)).save_pretrained(tmp_path)
    with pytest.raises(UserError, match=f"Cannot load .*`{option}`"):
        {"segmenter": Sam, "detector": Detector}[option](str(tmp_path), torch.device("cpu"))


def test_a_texture_that_will_not_fit_in_the_memory(floor, unbroken, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "memory_size", lambda: 4 * 10**9)
    assert "needs about" in refusal(floor, tmp_path, "--pipeline.model.texture-size", 8192)
    scene = load_run(unbroken).scene
    with pytest.raises(UserError, match=r"A material on a texture of 8192×8192 needs about \d"):
        lay_material(
            scene.wearing(torch.zeros(()).expand(8192, 8192, 3)), Material(torch.rand(8, 8, 3)), MaterialParameters()
        )


def test_two_runs_cannot_write_to_one_folder(floor, tmp_path):
    refused = []

    def start_another():
        result = command(
            "ns-train", *train_arguments("texture-gs", floor, tmp_path, "--method-name", "3dswap-gs"), check=False
        )
        refused.append(result)

    with watching("Geometry", 0, start_another):
        run = swap(floor, tmp_path)
    assert refused[0].returncode == 1 and "Another run is writing" in refused[0].stdout
    assert load_run(run).scene.edited and not list(run.glob(".*"))


def test_a_checkpoint_from_a_later_release(floor, unbroken, tmp_path):
    torch.save({"step": 1, "pipeline": saved(unbroken) | {"format": 99}}, tmp_path / "later.ckpt")
    assert "Upgrade threedswap-ns" in refusal(floor, tmp_path, "--load-checkpoint", tmp_path / "later.ckpt")


def test_a_run_is_never_overwritten(floor, unbroken):
    with pytest.raises(SystemExit, match="already holds a run"):
        swap(floor, unbroken.parents[2])


def test_a_scene_that_is_not_finite_ends_the_run_and_is_not_saved(floor, tmp_path, monkeypatch):
    def diverge():
        monkeypatch.setattr(fit, "RATES", fit.RATES._replace(features_dc=torch.nan))

    with watching("Geometry", 0.05, diverge), pytest.raises(SystemExit, match="is not finite"):
        swap(floor, tmp_path, "--steps-per-save", 1)
    assert saved(tmp_path / "run/3dswap-gs/0")["scene"]["surfels"]["features_dc"].isfinite().all()


def test_running_out_of_memory_names_the_options():
    with pytest.raises(SystemExit, match=r"out of memory.*most-pixels"), refusing():
        torch.empty(2**50)
