"""The Python API. docs/python.md describes it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import torch
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.capture.capture import Capture
from threedswap_ns.editing.diffusion.config import DiffusionConfig
from threedswap_ns.export.files import export_files, export_kind
from threedswap_ns.export.outputs import model_outputs
from threedswap_ns.images import read_image
from threedswap_ns.progress import Progress, silent
from threedswap_ns.raster.camera import Camera
from threedswap_ns.run.folder import find_checkpoint, read_run, save_as_new_run
from threedswap_ns.run.saved import SavedRun
from threedswap_ns.shading.sky import Sky, read_sky
from threedswap_ns.texture.maps import read_material
from threedswap_ns.texture.material import lay_material, refinish
from threedswap_ns.texture.parameters import MaterialParameters
from threedswap_ns.texture.repaint import apply_texture
from threedswap_ns.training.device import choose_device
from threedswap_ns.training.job import Job, Order
from threedswap_ns.training.options import Backdrop, EditorName, ObjectOptions, SwapOptions, Uv
from threedswap_ns.training.sources import material_source
from threedswap_ns.writing import check_unchanged, write_files

if TYPE_CHECKING:
    from threedswap_ns.texture.scene import PlainScene
    from threedswap_ns.training.state import Source

Place = str | os.PathLike[str]


def _path(place: Place) -> Path:
    return Path(place).expanduser().resolve()


def _sky(place: Place | None) -> Sky | None:
    return None if place is None else read_sky(_path(place))


class Run:
    """A captured scene whose object wears a texture. It never changes: an edit gives a new one."""

    def __init__(self, saved: SavedRun) -> None:
        """Use `load` or `reconstruct`."""
        self._saved = saved

    @cached_property
    def _whole(self) -> SavedRun:
        return self._saved.with_cameras()

    def _with(self, scene: PlainScene, source: Source | None = None) -> Run:
        return Run(replace(self._saved, state=replace(self._saved.state, scene=scene, source=source)))

    @cached_property
    def cameras(self) -> Mapping[str, Camera]:
        """Those of the photos, by their names, without lens distortion."""
        capture = self._whole.capture
        return {frame.name: frame.camera(capture.device) for frame in capture.frames}

    def unedited(self) -> Run:
        """As it was captured."""
        return self._with(self._saved.state.shown().unedited())

    def with_material(
        self,
        material: Place,
        *,
        roughness: float | None = None,
        metallic: float | None = None,
        environment: Place | None = None,
        scale: float = MaterialParameters.scale,
        rotation: float = MaterialParameters.rotation,
        shading: float = MaterialParameters.shading,
        grooves: float = MaterialParameters.grooves,
        light: Literal["estimate", "multiply"] = MaterialParameters.light,
        progress: Progress = silent,
    ) -> Run:
        """With the object covered in a set of maps, a photo or a colour, under the scene's own light or a panorama."""
        parameters = MaterialParameters(
            roughness=roughness,
            metallic=metallic,
            scale=scale,
            rotation=rotation,
            shading=shading,
            grooves=grooves,
            light=light,
        )
        read, sky = read_material(_path(material)), _sky(environment)
        scene = lay_material(self._saved.state.textured(), read, parameters, progress, sky)
        return self._with(scene, material_source(_path(material), read))

    def with_finish(
        self, *, roughness: float | None = None, metallic: float | None = None, environment: Place | None = None
    ) -> Run:
        """With what the object wears now, or its own albedo, made rougher or metallic, or lit by a panorama."""
        state = self._saved.state
        return self._with(refinish(state.textured(), roughness, metallic, _sky(environment)), state.source)

    def with_texture(self, texture: Place) -> Run:
        """With an exported texture that was edited, at any square size. Where it is transparent, the old one stays."""
        return self._with(apply_texture(self._saved.state.textured(), read_image(_path(texture), "texture")))

    def swap(
        self,
        reference: Place | None = None,
        *,
        reference_view: str | None = None,
        prompt: str = "",
        editor: EditorName = SwapOptions.editor,
        roughness: float | None = None,
        metallic: float | None = None,
        key_views: int = SwapOptions.key_views,
        geometry_steps: int = SwapOptions.geometry_steps,
        diffusion: DiffusionConfig | None = None,
        seed: int = Order.seed,
        progress: Progress = silent,
    ) -> Run:
        """With the look of an edited copy of one photo carried round the object, or else the look of `prompt`."""
        options = SwapOptions(
            reference=None if reference is None else _path(reference),
            reference_view=reference_view,
            prompt=prompt,
            editor=editor,
            roughness=roughness,
            metallic=metallic,
            key_views=key_views,
            geometry_steps=geometry_steps,
            diffusion=diffusion or DiffusionConfig(),
        )
        self._saved.state.textured()
        saved = self._whole
        job = Job(saved.capture, saved.state, Order(swap=options, seed=seed))
        return Run(replace(saved, state=job.run(progress)))

    def render(self, camera: str | Camera) -> Mapping[str, Float[Tensor, "h w c"]]:
        """`rgb`, `depth`, `normals`, `albedo` and the other outputs, from a photo's name or from any camera."""
        device = self._saved.capture.device
        view = self._whole.capture.frame(camera).camera(device) if isinstance(camera, str) else camera.to(device)
        return model_outputs(self._saved.state.shown(), view, torch.zeros(3))

    def export(self, output: Place, *, overwrite: bool = False, unlit: bool = False) -> list[Path]:
        """Write a .png texture, a .glb mesh, .ply splats or the light as .hdr, and return the files' paths."""
        path, state = Path(output).expanduser(), self._saved.state
        scene = state.shown() if export_kind(path.name) == ".ply" else state.textured()
        files = {path.with_name(name): content for name, content in export_files(scene, path.name, unlit=unlit).items()}
        if not overwrite:
            check_unchanged(files)
        write_files(files)
        return list(files)

    def save(self, output: Place) -> Path:
        """Write a new run's folder, which every command opens, and return its config.yml."""
        return save_as_new_run(self._whole, Path(output))


def load(run: Place, *, data: Place | None = None, device: str | torch.device | None = None) -> Run:
    """Open a run, from its folder or its config.yml. `data` is its capture, if that has moved and is needed."""
    saved = read_run(find_checkpoint(Path(run)), choose_device(device))
    return Run(saved if data is None else saved.reopened(_path(data)))


def reconstruct(
    data: Place,
    *,
    box: tuple[str, float, float, float, float] | None = None,
    text: str | None = None,
    masks: Place | None = None,
    backdrop: Backdrop = ObjectOptions.backdrop,
    segmenter: str = ObjectOptions.segmenter,
    detector: str = ObjectOptions.detector,
    load_splat: Place | None = None,
    steps: int | None = None,
    uv: Uv | None = None,
    texture_size: int | None = None,
    most_pixels: int | None = None,
    most_surfels: int | None = None,
    most_object_surfels: int | None = None,
    seed: int = Order.seed,
    device: str | torch.device | None = None,
    progress: Progress = silent,
) -> Run:
    """Fit a scene to a capture, and give its object a texture. What is left out suits the device."""
    capture = Capture.read(Path(data), choose_device(device))
    folder = None if masks is None else _path(masks)
    chosen = ObjectOptions(box=box, text=text, masks=folder, backdrop=backdrop, segmenter=segmenter, detector=detector)
    settings = {"steps": steps, "uv": uv, "texture_size": texture_size, "most_pixels": most_pixels}
    settings |= {"most_surfels": most_surfels, "most_object_surfels": most_object_surfels}
    order = Order(
        settings=settings, object=chosen, load_splat=None if load_splat is None else _path(load_splat), seed=seed
    )
    job = Job(capture, None, order)
    return Run(SavedRun(job.run(progress), job.capture))
