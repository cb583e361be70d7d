"""Paint and stamp where the user clicks."""

from jaxtyping import Float
from torch import Tensor

from threedswap_ns.errors import UserError
from threedswap_ns.texture.paint import Brush, Decal, paint, pick, stamp, trace
from threedswap_ns.viewer.controls import Controls, as_picture
from threedswap_ns.viewer.studio import Studio

PAINT, STAMP = "Paint", "Stamp the decal"


def point_on_object(studio: Studio, eye: Float[Tensor, "3"], direction: Float[Tensor, "3"]) -> Float[Tensor, "3"]:
    hit = pick(studio.textured(), eye, direction)
    if hit is None or not hit[1]:
        raise UserError("That is not on the object. Set Show to Object to see what is.")
    return hit[0]


class PaintTab:
    def __init__(self, controls: Controls) -> None:
        gui, self._studio, self._tool = controls.gui, controls.studio, controls.choose_tool
        self._image: Float[Tensor, "h w 3or4"] | None = None
        self._last: Float[Tensor, "3"] | None = None
        controls.button("Paint with clicks", lambda _: self._tool(PAINT), icon="brush")
        self._color = gui.add_rgb("Colour", (220, 40, 40))
        self._size = controls.slider("Size", 0.5, 50.0, 0.5, 8.0, "In hundredths of the object's size")
        self._softness = controls.slider("Softness", 0.0, 1.0, 0.05, 0.3)
        self._join = gui.add_checkbox("Join clicks", False, hint="Draw a line from each click to the next")
        self._join.on_update(lambda _: self.lift())
        self._shaded = gui.add_checkbox("Keep shading", True, hint="Paint and decals take the object's light")
        controls.upload("decal", self._take, "An image to stamp, which may be partly transparent")
        self._picture = controls.picture(visible=False)
        self._decal_size = controls.slider("Decal size", 2.0, 100.0, 1.0, 25.0, "In hundredths of the object's size")
        self._turn = controls.slider("Decal turn", -180, 180, 1, 0, "In degrees, anticlockwise")

    def lift(self) -> None:
        """The next click starts a new line."""
        self._last = None

    def _take(self, image: Float[Tensor, "h w 3or4"]) -> None:
        self._image = image
        self._picture.content, self._picture.visible = as_picture(image, "The decal", 64), True
        self._tool(STAMP)

    def paint(self, eye: Float[Tensor, "3"], direction: Float[Tensor, "3"]) -> None:
        red, green, blue = (value / 255 for value in self._color.value)
        brush = Brush((red, green, blue), self._size.value / 100, self._softness.value, self._shaded.value)
        start, end = self._last if self._join.value else None, point_on_object(self._studio, eye, direction)
        self._studio.edit(
            lambda scene, _: paint(scene, end[None] if start is None else trace(scene, eye, start, end, brush), brush),
            "Painted.",
        )
        self._last = end

    def stamp(self, eye: Float[Tensor, "3"], direction: Float[Tensor, "3"]) -> None:
        if self._image is None:
            raise UserError("There is no decal yet. Upload one in the Paint tab.")
        decal = Decal(self._image, self._decal_size.value / 100, self._turn.value, self._shaded.value)
        point = point_on_object(self._studio, eye, direction)
        self._studio.edit(lambda scene, _: stamp(scene, eye, point, decal), "Stamped.")
