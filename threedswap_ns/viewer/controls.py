"""What the panel's tabs are built from."""

import base64
import io
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxtyping import Float
from PIL import ImageOps
from torch import Tensor

from threedswap_ns.images import over, to_pillow
from threedswap_ns.viewer.studio import Studio
from threedswap_ns.viewer.uploads import read_upload
from threedswap_ns.viewer.window import Window
from threedswap_ns.viewer.worker import Listener, reporting

_THUMBNAIL = 256
_PANEL_GREY = (36, 36, 36)


def as_text(words: str) -> str:
    """viser's Markdown can run scripts and read files, so words go in as a string literal with no punctuation left."""
    literal = re.sub(r"[\x00-\x1f!-/:-@\[-`{-~]", lambda mark: f"\\x{ord(mark[0]):02x}", " ".join(words.split()))
    return f'&#8203;{{"{literal}"}}'


def as_picture(image: Float[Tensor, "h w 3or4"], name: str, height: int = _THUMBNAIL) -> str:
    """Markdown that shows a small copy. viser stretches every picture to one width, so it is padded to that."""
    step, file = max(1, min(image.shape[:2]) // (3 * height)), io.BytesIO()
    small = ImageOps.pad(to_pillow(over(image[::step, ::step], 0.5)), (_THUMBNAIL, height), color=_PANEL_GREY)
    small.save(file, "JPEG", quality=88)
    return f"![{name}](data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()})"


@dataclass(eq=False)
class Controls:
    gui: Any
    studio: Studio
    window: Window
    listener: Listener
    choose_tool: Callable[[str], None]
    """Sets what a click in the scene does."""
    editing: list[Any] = field(default_factory=list)
    """The controls that need a texture, and no long task under way."""

    def guarded(self, callback: Callable[..., object]) -> Callable[..., None]:
        def call(*args: Any) -> None:
            with reporting(self.listener):
                callback(*args)

        return call

    def button(self, label: str, callback: Callable[[Any], object], *, edits: bool = True, **options: Any) -> Any:
        """`callback` takes the browser that clicked."""
        button = self.gui.add_button(label, **options)
        button.on_click(self.guarded(lambda event: callback(event.client)))
        if edits:
            self.editing.append(button)
        return button

    def upload(
        self,
        role: str,
        callback: Callable[[Any], object],
        hint: str,
        *,
        edits: bool = True,
        read: Callable[[bytes, str], object] = read_upload,
        kinds: str = "image/*",
    ) -> Any:
        button = self.gui.add_upload_button(f"Upload {role}", mime_type=kinds, icon="upload", hint=hint)
        button.on_upload(self.guarded(lambda _: callback(read(button.value.content, role))))
        if edits:
            self.editing.append(button)
        return button

    def slider(self, label: str, low: float, high: float, step: float, start: float, hint: str | None = None) -> Any:
        marks = tuple((float(end), f"{end:g}") for end in (low, high))
        return self.gui.add_slider(label, min=low, max=high, step=step, initial_value=start, marks=marks, hint=hint)

    def picture(self, *, visible: bool) -> Any:
        """A place for `as_picture`. viser warns without a root for images, even if none is a file."""
        return self.gui.add_markdown("", image_root=Path(__file__).parent, visible=visible)

    def note(self, words: str) -> Any:
        return self.gui.add_markdown(f"<small>{as_text(words)}</small>")
