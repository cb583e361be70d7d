"""A run is whole in its folder, wherever that is, and the core needs no nerfstudio."""

import importlib.util
import json
import shutil
import sys

import pytest
import torch
from nerfstudio.scripts import render
from nerfstudio.utils.eval_utils import eval_setup
from PIL import Image

import threedswap_ns as ts
from tests.captures.tools import files_of
from tests.safety.tools import STEPS, swap
from tests.tools import command, load_run, picture, psnr, train
from threedswap_ns.commands.main import main
from threedswap_ns.images import write_image
from threedswap_ns.plugin import methods
from threedswap_ns.training.settings import Settings


@pytest.fixture(scope="module")
def sent(floor, tmp_path_factory):
    """A swapped run that has been moved, whose capture is gone, and whose old name another run has taken."""
    folder = tmp_path_factory.mktemp("sent")
    capture = shutil.copytree(floor, folder / "capture")
    made = swap(capture, folder / "outputs")
    run = shutil.move(made, folder / "Zoë's jug")
    impostor = load_run(run)
    impostor.save(impostor.scene.wearing(torch.zeros(8, 8, 3)), made)
    shutil.rmtree(capture)
    before = files_of(run)
    yield run
    assert files_of(run) == before


def ns_render(monkeypatch, run, *args):
    monkeypatch.setattr(sys, "argv", ["ns-render", "dataset", "--load-config", *map(str, [run / "config.yml", *args])])
    render.entrypoint()


def test_ns_render_draws_it(sent, unbroken, floor, tmp_path, monkeypatch):
    options = "--output-path", tmp_path, "--split", "train", "--image-format", "png"
    ns_render(monkeypatch, sent, *options, "--rendered-output-names", "rgb")
    expected = ts.load(unbroken).render("view_03")["rgb"].cpu()
    assert psnr(picture(tmp_path / "train/rgb/view_03.png"), expected) > 45
    with pytest.raises(SystemExit, match="The photo is no longer at"):
        ns_render(monkeypatch, sent, *options, "--rendered-output-names", "gt-rgb")
    ns_render(monkeypatch, sent, *options, "--rendered-output-names", "gt-rgb", "--data", floor)
    assert psnr(picture(tmp_path / "train/gt-rgb/view_03.png"), picture(floor / "images/view_03.png")) > 45


def test_the_viewer_would_save_beside_it(sent):
    assert eval_setup(sent / "config.yml")[0].get_base_dir() == sent


def test_what_needs_the_photos_says_so(sent, tmp_path):
    with pytest.raises(SystemExit, match="needs the run's photos"):
        eval_setup(sent / "config.yml")[1].get_average_eval_image_metrics()
    with pytest.raises(SystemExit, match="needs the run's photos"):
        train("texture-gs", None, tmp_path, "--load-dir", sent, "--pipeline.model.texture-size", 64)


def test_it_takes_a_material_and_a_reference(sent, floor, tmp_path):
    write_image(torch.tensor([0.8, 0.2, 0.1]).expand(40, 40, 3), red := tmp_path / "red.png")
    main(["retexture", "--load-config", str(sent), "--material", str(red), "--output-dir", str(tmp_path / "a")])
    trained = train("3dswap-gs", None, tmp_path, "--load-dir", sent, "--pipeline.material", red, steps=None)
    assert torch.equal(load_run(tmp_path / "a").scene.texture, load_run(trained).scene.texture)
    for run, channel in (
        (ts.load(trained), 0),
        (ts.load(trained).swap(floor / "reference.png", reference_view="view_00"), 1),
    ):
        drawn = run.render("view_05")
        assert drawn["rgb"][drawn["object_mask"][..., 0] > 0.9].mean(0).argmax() == channel


def test_a_capture_that_moved_with_its_run_is_found(floor, tmp_path):
    capture = shutil.copytree(floor, tmp_path / "project/capture")
    train("texture-gs", capture, tmp_path / "project", "--pipeline.object.masks", capture / "masks", steps=10)
    moved = load_run(shutil.move(tmp_path / "project", tmp_path / "elsewhere") / "run/texture-gs/0")
    assert moved.capture.has_photos and moved.capture.data == tmp_path / "elsewhere/capture"


def test_changed_options_and_corrected_masks_take_effect(floor, tmp_path):
    masks = shutil.copytree(floor / "masks", tmp_path / "masks")
    first = train("texture-gs", floor, tmp_path / "a", "--pipeline.object.masks", masks, steps=STEPS)
    resized = train(
        "texture-gs", None, tmp_path / "b", "--load-dir", first, "--pipeline.model.texture-size", 64, steps=None
    )
    for path in masks.iterdir():
        mask = Image.open(path)
        mask.paste(0, (0, 0, 96, 48))
        mask.save(path)
    lower = train(
        "texture-gs", floor, tmp_path / "c", "--load-dir", resized, "--pipeline.object.masks", masks, steps=None
    )
    whole, small, part = (load_run(run).scene for run in (first, resized, lower))
    assert len(whole.texture) > len(small.texture) == len(part.texture) == 64
    assert small.surface.areas.sum() == pytest.approx(whole.surface.areas.sum(), rel=0.2)
    assert part.surface.areas.sum() < 0.8 * whole.surface.areas.sum()


def test_the_cpu_of_a_machine_with_a_gpu(floor, tmp_path, monkeypatch):
    """It has the CPU's budgets, and its run opens without the CUDA extra."""
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *more: None if name == "numba_cuda" else find_spec(name, *more)
    )
    with monkeypatch.context() as patch:
        patch.setattr(methods.texture_gs.config.machine, "device_type", "cuda")
        options = "--machine.device-type", "cpu", "--pipeline.object.masks", floor / "masks"
        run = train("texture-gs", floor, tmp_path, *options, steps=10)
    assert load_run(run).state.settings == Settings(steps=10)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    main(["export", "--load-config", str(run), "--output", str(tmp_path / "jug.glb")])
    assert eval_setup(run / "config.yml")[1].device.type == "cpu"
    with pytest.raises(SystemExit, match=r"need an extra.*--device"):
        main(["export", "--load-config", str(run), "--output", str(tmp_path / "jug.glb"), "--device", "cuda"])


WHOLE_JOB = """
import sys
sys.modules["nerfstudio"] = None
import threedswap_ns as ts

capture, output = sys.argv[1:]
run = ts.reconstruct(capture, masks=f"{capture}/masks", steps=100).swap(f"{capture}/reference.png")
run.export(f"{output}/jug.glb")
run.save(f"{output}/run")
"""


def test_the_whole_job_runs_without_nerfstudio_and_nerfstudio_opens_the_result(floor, unbroken, tmp_path):
    assert command("python", "-c", WHOLE_JOB, floor, tmp_path).stdout == ""
    assert torch.equal(load_run(tmp_path / "run").scene.texture, load_run(unbroken).scene.texture)
    pipeline = eval_setup(tmp_path / "run/config.yml")[1]
    drawn = pipeline.model.get_outputs(pipeline.datamanager.train_dataset.cameras[:1])
    assert psnr(drawn["rgb"], ts.load(tmp_path / "run").render("view_00")["rgb"]) > 50


@pytest.mark.parametrize("version", [1, 2])
def test_export_is_quiet_and_runs_no_code_from_a_run(unbroken, tmp_path, version):
    from tests.safety.test_version_1 import FIXTURE

    run = shutil.copytree(FIXTURE if version == 1 else unbroken, tmp_path / "run")
    with (run / "config.yml").open("a") as file:
        file.write(f"extra: !!python/object/apply:os.mkdir [{json.dumps(str(tmp_path / 'ran'))}]\n")
    result = command("threedswap", "export", "--load-config", run / "config.yml", "--output", tmp_path / "a.glb")
    assert result.stdout == f"Wrote {tmp_path / 'a.glb'}\n" and not (tmp_path / "ran").exists()


SETTINGS = """
import sys, warnings, numba, PIL.Image, transformers.utils.logging as logging
import nerfstudio.scripts.train

def settings():
    filters = [each for each in warnings.filters if "PIL" in each[2].__module__]
    return PIL.Image.MAX_IMAGE_PIXELS, filters, logging.get_verbosity(), numba.config.THREADING_LAYER_PRIORITY[0]

import threedswap_ns as ts, threedswap_ns.plugin.trainer, threedswap_ns.viewer.panel
from threedswap_ns.geometry.segment import Sam
ts.load(sys.argv[1]).with_material(sys.argv[2]).render("view_00")
try:
    import torch
    Sam(sys.argv[1], torch.device("cpu"))
except ts.UserError:
    print(settings())
"""


def test_other_libraries_keep_their_settings(unbroken, floor):
    printed = command("python", "-c", SETTINGS, unbroken, floor / "reference.png").stdout.splitlines()[-1]
    assert printed == str((1024 * 1024 * 1024 // 4 // 3, [], 30, "tbb"))
