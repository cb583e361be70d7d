"""The panel in nerfstudio's viewer, in Chromium. The jug is white and blue, and its belly is at the view's centre."""

import hashlib
import io
import subprocess
import threading
import zipfile

import psutil
import pytest
import torch
from nerfstudio.engine.trainer import Trainer
from PIL import Image
from playwright.sync_api import expect

from benchmarks.diffusion import folder_config
from tests.export.readers import read_glb, read_ply
from tests.miniature.networks import write_random
from tests.tools import BIN, load_run, psnr, train
from tests.viewer.browser import Tab, admits, color_at, decode, free_port, listening, tinged, until
from tests.viewer.conftest import Session
from threedswap_ns.images import png
from threedswap_ns.plugin.trainer import StagedTrainer
from threedswap_ns.texture.preview import checker
from threedswap_ns.training.swap import Swap
from threedswap_ns.viewer import object_tab, uploads

RED, GREEN, BLUE = range(3)
HOSTILE = "<img src=x onerror=window.ran=1> {window.ran=1} ![x](..) **../up**"


def stripes(vertical):
    """Red and green."""
    bands = (torch.arange(96) // 24 % 2).float().expand(96, 96)
    return torch.stack([bands, 1 - bands, 0 * bands], -1).transpose(0, int(not vertical))


def upright_share(image):
    """Of the edges between red and green on the jug's belly."""
    height, width, _ = image.shape
    part = image[height // 2 - 80 : height // 2 + 80, width // 2 - 80 : width // 2 + 80]
    across, down = ((part[..., RED] - part[..., GREEN]).diff(dim=dim).abs().mean() for dim in (1, 0))
    return float(across / (across + down))


def digest(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


def greened(view):
    lit = view.amax(-1, keepdim=True) > 0.02
    return lit * torch.tensor([0.1, 0.6, 0.1]) * (0.7 + 0.3 * torch.rand(*view.shape[:2], 1))


def test_the_first_screen_shows_the_live_object_with_nothing_touched(session):
    """The first photo's thumbnail looks much like the scene, so only a change shows which of them is on the screen."""
    laid = session.edited(lambda: session.upload("material", torch.tensor([0.9, 0.1, 0.1]).expand(64, 64, 3)))
    assert tinged(color_at(laid, 0.5, 0.55), RED) and not tinged(session.start, RED).any()
    session.press("Show Train Cams")
    session.shows(lambda image: psnr(image, laid) < 25)
    session.press("Hide Train Cams")
    session.draws(session.studio.scene)


def test_only_its_own_page_may_connect(session):
    port = session.viewer.viser_server.get_port()
    assert admits(port, f"localhost:{port}", host=f"localhost:{port}")
    assert not admits(port, f"localhost:{port + 1}") and not admits(port, "")
    # A site whose name has been pointed at this machine is its own origin.
    assert not admits(port, f"site.invalid:{port}", host=f"site.invalid:{port}")


def test_a_zip_of_maps_shines_and_follows_its_finish(session):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        for name, color in (("Color", (1, 0.8, 0.5)), ("Roughness", (0.2,) * 3), ("Metalness", (1.0,) * 3)):
            file.writestr(f"Gold_{name}.png", png(torch.tensor(color).expand(32, 32, 3)))
    session.open("Material")
    gold = session.edited(lambda: session.upload("material", archive.getvalue()))
    assert session.studio.scene.coat.roughness is None and float(session.field("Metallic").input_value()) == 1
    plastic = session.edited(lambda: session.set("Metallic", 0))
    assert psnr(plastic, gold) < 30 and session.studio.scene.coat.roughness is None
    session.edited(lambda: session.press("Cover in this colour"))
    assert (session.studio.scene.coat.roughness, session.studio.scene.coat.metallic) == (0.2, 0)
    assert psnr(session.edited(lambda: session.set("Roughness", 0.8)), plastic) < 35


def test_a_material_follows_its_sliders_and_can_be_undone(session):
    session.open("Material")
    laid = session.edited(lambda: session.upload("material", stripes(vertical=True)))
    assert tinged(laid, RED).float().mean() > 0.03 and upright_share(laid) > 0.65
    turned = session.edited(lambda: session.set("Rotation", 90))
    assert upright_share(turned) < 0.35
    flat = session.edited(lambda: session.set("Shading", 0))
    assert psnr(flat, turned) < 35 and session.studio.scene.coat.shading == 0
    larger = session.edited(lambda: session.set("Scale", 2))
    assert psnr(larger, flat) < 20

    own = session.studio.subject.scene()
    session.choose("Show", "Before")
    session.draws(own)
    session.choose("Show", "UV checker")
    assert psnr(session.draws(own.wearing(checker(own.texture.device))), larger) < 20
    assert psnr(session.edited(lambda: session.press("Undo")), session.start) > 28
    assert psnr(session.edited(lambda: session.press("Redo")), larger) > 28


def test_paint_and_a_decal_are_saved_as_a_run_that_ns_viewer_opens(session, browser, own_run):
    before = digest(own_run)
    session.open("Paint")
    session.set("Size", 12)
    session.press("Paint with clicks")
    dabbed = session.edited(lambda: session.click(0.5, 0.6))
    assert tinged(color_at(dabbed, 0.5, 0.6), RED) and not tinged(color_at(dabbed, 0.5, 0.48), RED)
    assert not tinged(session.edited(lambda: session.press("Undo")), RED).any()
    session.click(0.02, 0.02)
    session.says("That is not on the object")

    session.field("Join clicks").check()
    session.edited(lambda: session.click(0.35, 0.62))
    assert tinged(color_at(session.edited(lambda: session.click(0.65, 0.62)), 0.5, 0.62), RED)

    decal = torch.zeros(32, 32, 4)
    decal[:16] = torch.tensor([0.0, 1, 0, 1])
    session.upload("decal", decal)
    expect(session.field("Mouse")).to_have_value("Stamp the decal")
    stamped = session.edited(lambda: session.click(0.5, 0.5))
    assert tinged(color_at(stamped, 0.5, 0.47), GREEN) and not tinged(color_at(stamped, 0.5, 0.53), GREEN)
    session.choose("Mouse", "Orbit")

    session.open("File")
    session.press("Save as a new run")
    session.says(f"Saved {own_run}-edit1/config.yml")
    session.press("Save as a new run")
    session.says(f"Saved {own_run}-edit2/config.yml")
    assert digest(own_run) == before

    port = free_port()
    options = ["--viewer.websocket-port", str(port)]
    with subprocess.Popen([BIN / "ns-viewer", "--load-config", f"{own_run}-edit1/config.yml", *options]) as viewer:
        try:
            until(lambda: viewer.poll() is not None or listening(port))
            tab = Tab(browser, port)
            # The panel is still sliding in at first.
            tab.shows(lambda image: image.shape == stamped.shape and psnr(image, stamped) > 30)
            tab.shows(lambda image: tinged(color_at(image, 0.5, 0.47), GREEN))
            tab.page.close()
            listeners = [
                each.laddr.ip for each in psutil.Process(viewer.pid).net_connections() if each.status == "LISTEN"
            ]
            assert listeners == ["127.0.0.1"]
            assert admits(port, f"127.0.0.1:{port}") and not admits(port, "127.0.0.1:1")
        finally:
            viewer.kill()


def test_the_exports_download_and_an_edited_texture_goes_back(session):
    scene = session.studio.scene
    session.open("File")
    expect(session.page.get_by_alt_text("The texture")).to_be_visible()
    assert len(read_glb(session.download("Download mesh (.glb)")["object.glb"]).faces) == len(scene.surface.faces)
    assert len(read_ply(session.download("Download splats (.ply)")["splats.ply"])["x"]) > len(scene.surfels)
    files = session.download("Download texture (.png)", 5)
    assert set(files) == {f"texture{end}.png" for end in ("", "_layout", "_albedo", "_normal", "_orm")}
    texture = decode(files["texture.png"]) * torch.tensor([0.2, 1, 0.2])
    assert tinged(session.edited(lambda: session.upload("texture", texture)), GREEN).float().mean() > 0.05


def test_a_bad_upload_shows_a_message_and_changes_nothing(session, own_run, monkeypatch):
    scene, files, huge = session.studio.scene, set(own_run.parent.rglob("*")), io.BytesIO()
    Image.new("1", (9000, 9000)).save(huge, "PNG")
    monkeypatch.setattr(uploads, "MOST_BYTES", 2**20)
    for tab, role, content, message in [
        ("Material", "material", b"not a picture", "it is not an image"),
        ("Material", "material", huge.getvalue(), "it has over 67 megapixels"),
        ("Material", "material", torch.zeros(8, 8, 4), "The material is transparent all over"),
        ("Swap", "reference", torch.rand(40, 70, 3), "not a copy of a downloaded view"),
        ("Swap", "reference", bytes(2**20 + 1), "The reference is too large"),
        ("File", "texture", png(torch.rand(64, 64, 3))[:4000], "Cannot read the texture"),
        ("File", "texture", torch.rand(40, 70, 3), "It must be square"),
        ("Paint", "decal", b"", "The file is empty"),
    ]:
        session.open(tab)
        session.upload(role, content, name=f"{HOSTILE}.png")
        session.says(message)
    assert session.studio.scene is scene and not session.studio.history.can_undo
    assert psnr(session.draws(scene), session.start) > 28
    assert session.page.evaluate("window.ran") is None and set(own_run.parent.rglob("*")) == files


def test_a_prompt_makes_candidates_and_the_chosen_one_spreads(session, tmp_path, monkeypatch):
    write_random(tmp_path)
    diffusion = session.panel.reference.config.diffusion
    for name, value in (vars(folder_config(tmp_path)) | {"diffusion_steps": 3, "token_scale": 0, "rounds": 1}).items():
        monkeypatch.setattr(diffusion, name, value)
    monkeypatch.setattr(session.panel.reference.config, "key_views", 2)
    session.open("Swap")
    session.choose("Editor", "diffusion")
    session.press("Make candidates")
    session.says("Type a prompt first")
    session.set("Prompt", HOSTILE)
    session.press("Make candidates")
    session.says(f"Candidates for “{HOSTILE}”")
    expect(session.page.get_by_alt_text("Candidate 4")).to_be_visible()
    assert session.page.evaluate("window.ran") is None
    assert psnr(session.edited(lambda: session.press("Use candidate 2")), session.start) < 22
    session.choose("Editor", "exemplar")


def test_a_click_selects_an_object_that_then_gets_the_texture(session, monkeypatch):
    """In place of SAM, which is a download: whatever of the jug is below the middle of a photo."""
    prompts = []

    class LowerHalf:
        def look(self, image):
            mask = (image.amax(-1) > 0.02) & (torch.arange(len(image)) > len(image) // 2)[:, None]
            return lambda prompt: prompts.append((prompt, mask)) or (mask[None], torch.ones(1))

    monkeypatch.setattr(object_tab, "Sam", lambda *_: LowerHalf())
    old = session.studio.scene
    session.open("Object")
    session.press("Select with clicks")
    session.click(0.5, 0.62)
    session.says("The selection is pink")
    assert (prompts[0][0].points / 128 - torch.tensor([0.5, 0.62])).abs().max() < 0.03
    shown = session.draws(session.studio.proposal)
    low, high = (color_at(shown, 0.5, y) for y in (0.65, 0.35))
    assert low[RED] > 2 * low[GREEN] and high[RED] < 1.2 * high[GREEN]

    session.edited(lambda: session.press("Use this selection"))
    new = session.studio.scene
    assert new.captured is not None and new.surface.areas.sum() < 0.8 * old.surface.areas.sum()
    assert new.bound.means[:, 2].mean() < old.bound.means[:, 2].mean()
    assert psnr(session.edited(lambda: session.press("Undo")), session.start) > 28


def test_a_swap_spreads_while_the_view_moves_and_can_be_cancelled(session, monkeypatch):
    scene, fit, gate, fitted = session.studio.scene, Swap.fit, threading.Event(), []

    def held(swap, view):
        if fitted:
            gate.wait()
        fitted.append(view)
        return fit(swap, view)

    monkeypatch.setattr(Swap, "fit", held)
    session.open("Swap")
    (view,) = session.download("Download this view").values()
    reference = greened(decode(view))
    try:
        session.upload("reference", reference)
        session.says("Swap: fitting")
        session.shows(lambda image: tinged(color_at(image, 0.5, 0.55), GREEN))
        expect(session.button("Upload reference")).to_be_disabled()
        start = session.camera().position
        session.drag(0.1)
        until(lambda: (session.camera().position - start).norm() > 0.3)
        session.draws(session.studio.shown())
        session.press("Cancel")
        until(session.studio.worker.tasks[0].cancelled.is_set)
    finally:
        gate.set()
    session.says("Cancelled")
    assert session.studio.scene is scene and not tinged(session.draws(scene), GREEN).any()

    behind = session.edited(lambda: session.upload("reference", reference))
    assert tinged(behind, GREEN).sum() > 0.8 * (behind.amax(-1) > 0.1).sum()


def test_an_edit_during_training_lands_on_the_result_and_not_in_the_run(browser, capture, textured_run, tmp_path):
    step, gate, trainers, stayed = StagedTrainer.train_iteration, threading.Event(), [], threading.Event()

    def held(trainer, number):
        trainers.append(trainer)
        gate.wait()
        return step(trainer, number)

    options = "--load-dir", textured_run, "--vis", "viewer", "--viewer.websocket-port", free_port()
    training = threading.Thread(target=train, args=("3dswap-gs", capture, tmp_path, *options), daemon=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(StagedTrainer, "train_iteration", held)
        patch.setattr(Trainer, "_train_complete_viewer", lambda _: stayed.set())
        training.start()
        until(lambda: trainers or not training.is_alive())
        session = Session(browser, trainers[0].pipeline)
        try:
            session.says("Edits go on a copy")
            session.draws(session.studio.scene)
            session.choose("Mouse", "Paint")
            assert tinged(color_at(session.edited(lambda: session.click(0.5, 0.55)), 0.5, 0.55), RED)
            expect(session.field("Stay open")).to_be_checked()
            gate.set()
            session.says("Your edits are now on its result")
            training.join()
            result = session.draws(session.studio.scene)
            saved = load_run(tmp_path / "run/3dswap-gs/0/config.yml").scene.render(session.camera()).rgb
        finally:
            gate.set()
            session.close()
    assert stayed.is_set()
    assert tinged(color_at(result, 0.5, 0.55), RED) and not tinged(color_at(saved, 0.5, 0.55), RED)
    assert all(image[..., BLUE].mean() < 0.7 * image[..., GREEN].mean() for image in (result, saved))
