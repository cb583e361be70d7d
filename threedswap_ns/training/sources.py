"""Read and check what a swap is made from: a reference, a material, retouched views or a prompt."""

from pathlib import Path

from jaxtyping import Float, UInt8
from torch import Tensor

from threedswap_ns.capture.capture import Capture
from threedswap_ns.capture.files import images_under, locate_one
from threedswap_ns.capture.frame import Frame
from threedswap_ns.capture.photo import Photo, to_bytes
from threedswap_ns.editing.generator import Generator
from threedswap_ns.editing.reference import Reference, find_view, photo_of
from threedswap_ns.errors import UserError
from threedswap_ns.images import over, premultiplied, read_header, read_image, resized
from threedswap_ns.progress import log
from threedswap_ns.texture.maps import Material, read_material
from threedswap_ns.texture.scene import PlainScene
from threedswap_ns.training.options import SwapOptions
from threedswap_ns.training.request import Request
from threedswap_ns.training.state import Source

REFERENCE = "reference.png"
"""In a capture's folder, the default reference. In a run's, the one that it made from its words."""
_STAND_IN_PIXELS = 192**2
"""Enough to tell which photo a reference is a copy of."""
_KEPT_SIDE = 512
"""Of the copy of a material that a run keeps, which is more than a score looks at."""


def photo_or_render(capture: Capture, frame: Frame, scene: PlainScene | None) -> Photo:
    """Where the capture is out of reach, the scene as it was captured stands in for its photos."""
    if capture.has_photos or scene is None:
        return capture.photo(frame.name)
    return photo_of(scene.unedited(), frame.name, frame.camera(capture.device))


def shown_photos(capture: Capture, scene: PlainScene | None) -> dict[str, UInt8[Tensor, "h w 3or4"]]:
    """As an image editor shows them."""
    if capture.has_photos or scene is None:
        photos = [*capture.photos, *capture.held_out]
    else:
        photos = [photo_or_render(capture, frame.reduced(1, _STAND_IN_PIXELS), scene) for frame in capture.frames]
    changes = {frame.name: frame.to_shown for frame in capture.frames}
    return {photo.name: changes[photo.name].applied(photo.pixels.permute(1, 2, 0)) for photo in photos}


def match_reference(
    capture: Capture, image: Float[Tensor, "h w 3or4"], view: str | None, scene: PlainScene | None = None
) -> Reference:
    """`image` is an edited copy of a photo as an image editor shows it."""
    frame = capture.frame(view or find_view(over(image, 0.0), shown_photos(capture, scene)))
    rectified = frame.from_shown(premultiplied(image), "reference")
    if frame.cutout:
        rectified = frame.cut_out(rectified)[..., : image.shape[2]]
    return Reference.over(photo_or_render(capture, frame, scene), rectified, capture.has_photos)


def read_reference(capture: Capture, path: Path, view: str | None, scene: PlainScene | None = None) -> Reference:
    reference = match_reference(capture, read_image(path, "reference"), view, scene)
    log.info(f"Reference: an edited copy of {reference.photo.name}")
    return reference


def _read_retouched(capture: Capture, folder: Path) -> list[Photo]:
    """These were saved without lens distortion, at the size that the run works at."""
    frames, views = {frame.name: frame for frame in capture.frames}, []
    for path in (path for path in images_under(folder) if path.stem in frames and path.parent == folder):
        camera, image = frames[path.stem].camera(capture.device), read_image(path, "edited view")
        if image.shape[:2] != (camera.height, camera.width):
            raise UserError(f"{path} is not {camera.width}×{camera.height}. Retouch the views without resizing them.")
        views.append(Photo(path.stem, camera, to_bytes(over(image, 0.0))))
    if not views:
        raise UserError(f"{folder} has no image named like a photo. Give one of a run's edited_views/round_N folders.")
    return views


def material_source(path: Path, material: Material) -> Source:
    height, width, _ = material.colors.shape
    shrink = _KEPT_SIDE if material.is_plain else min(1.0, _KEPT_SIDE / min(height, width))
    small = resized(material.colors, round(width * shrink), round(height * shrink))
    return Source("material", str(path), None, to_bytes(over(small, 0.0)))


def check_sources(options: SwapOptions) -> None:
    """What can be refused at once, before the slow work on a capture."""
    options.check()
    if options.reference:
        read_header(options.reference, "reference")
    if options.material and not options.material.exists():
        read_material(options.material)


def read_request(options: SwapOptions, capture: Capture, scene: PlainScene | None, seed: int) -> Request:
    """`scene` is a loaded run's."""
    if options.edited_views:
        return Request(options, retouched=_read_retouched(capture, options.edited_views))
    path, editor = options.reference, options.editor_on(capture.device.type)
    if not (path or options.material or options.prompt.strip()):
        path = locate_one(capture.folder, REFERENCE)
        if not path.exists():
            raise UserError(f"There is no {path}. Give a `reference`, a `material` or a `prompt`.")
    if not (path or options.material) and editor == "exemplar":
        raise UserError("Words alone need `editor` set to diffusion. Or give a `reference` or a `material`.")
    reference = material = source = None
    if path:
        reference = read_reference(capture, path, options.reference_view, scene)
        source = Source("reference", str(path), reference.photo.name, to_bytes(reference.rgb))
    elif options.material:
        material = read_material(options.material)
        source = material_source(options.material, material)
    view = capture.frame(options.reference_view).name if options.reference_view else None
    generator = Generator(options.diffusion, capture.device) if editor == "diffusion" else None
    log.info(f"Editor: {editor}" + (" (it does not read the prompt)" if options.prompt and not generator else ""))
    return Request(options, reference, material, (), view, generator, seed, source)
