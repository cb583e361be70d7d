"""Use the viewer in Chromium as a person would, and read its pixels."""

import http.client
import io
import re
import socket
import time
from contextlib import closing

import torch
from playwright.sync_api import expect

from threedswap_ns.images import png, read_image

PATIENCE = 240
"""Seconds. Nothing here is timed: this only ends a test that would hang."""
# Software WebGL would take a whole core, so the page has few frames, and they are drawn only for a screenshot.
_FEWER_FRAMES = """
window.requestAnimationFrame = (callback) => setTimeout(() => callback(performance.now()), 150);
window.cancelAnimationFrame = clearTimeout;
for (const name of ["clear", "drawArrays", "drawElements", "drawArraysInstanced", "drawElementsInstanced"]) {
    const call = WebGL2RenderingContext.prototype[name];
    WebGL2RenderingContext.prototype[name] = function (...args) { if (window.drawing) call.apply(this, args); };
}
// viser answers a low frame rate by drawing fewer pixels, and logs that just before it does.
console.log = (words) => { if (String(words).startsWith("[Performance]")) throw new Error("Keep the resolution."); };
window.drawFrame = () => new Promise((done) => {
    window.drawing = true;
    requestAnimationFrame(() => done(window.drawing = false));
});
"""
_CANVAS = "canvas[data-engine]"
_UNCLUTTERED = ".mantine-Notifications-root, .mantine-Tooltip-tooltip, [title='About Viser'] {display: none !important}"
expect.set_options(timeout=1000 * PATIENCE)


def decode(content):
    return read_image(io.BytesIO(content), "picture")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def admits(port, page, host=None):
    """Whether the viewer on this machine's loopback accepts a handshake that says it is from that page."""
    headers = {"Host": host or f"127.0.0.1:{port}", "Origin": f"http://{page}" if page else "null"}
    headers |= {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/", headers=headers | {"Sec-WebSocket-Key": "A" * 22 + "=="})
        return {101: True, 403: False}[connection.getresponse().status]


def until(condition):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.1)
    return value


class Tab:
    def __init__(self, browser, port, size=(760, 900)):
        self.page = browser.new_page(viewport={"width": size[0], "height": size[1]})
        self.page.set_default_timeout(1000 * PATIENCE)
        # nerfstudio's title bar has a logo from its own site.
        self.page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        self.page.add_init_script(_FEWER_FRAMES)
        self.page.goto(f"http://127.0.0.1:{port}")
        expect(self.button("Undo")).to_be_visible()

    @property
    def box(self):
        return self.page.locator(_CANVAS).bounding_box()

    def button(self, label):
        return self.page.get_by_role("button", name=label, exact=True)

    def press(self, label):
        self.button(label).click()

    def open(self, tab):
        self.page.get_by_role("tab", name=tab, exact=True).click()

    def field(self, label):
        """The box that takes a control's value. For a slider, that is the number beside it."""
        row = self.page.locator(f"label:text-is('{label}'):visible").locator("xpath=ancestor::div[.//input][1]")
        return row.locator("input:visible").last

    def set(self, label, value):
        self.field(label).fill(str(value))

    def choose(self, label, option):
        self.field(label).click()
        self.page.get_by_role("option", name=option, exact=True).click()

    def upload(self, role, image, name="picture.png"):
        with self.page.expect_file_chooser() as chooser:
            self.press(f"Upload {role}")
        content = image if isinstance(image, bytes) else png(image)
        chooser.value.set_files({"name": name, "mimeType": "image/png", "buffer": content})

    def download(self, label, count=1):
        """The contents of the files that a button sends, by name."""
        files = []
        self.page.on("download", note := lambda file: files.append(file))
        self.press(label)
        until(lambda: self.page.wait_for_timeout(50) or len(files) == count)
        self.page.remove_listener("download", note)
        return {file.suggested_filename: file.path().read_bytes() for file in files}

    def says(self, words):
        expect(self.page.get_by_text(words).first).to_be_visible()

    def _place(self, x, y):
        box = self.box
        return box["x"] + x * box["width"], box["y"] + y * box["height"]

    def click(self, x, y):
        """In shares of the view's width and height."""
        until(lambda: self.page.locator(_CANVAS).evaluate("canvas => canvas.style.cursor") == "pointer")
        self.page.mouse.click(*self._place(x, y))

    def drag(self, x):
        self.page.mouse.move(*self._place(0.5, 0.9))
        self.page.mouse.down()
        self.page.mouse.move(*self._place(x, 0.9), steps=2)
        self.page.mouse.up()

    def pixels(self):
        """The view, without what floats over it."""
        self.page.evaluate("drawFrame()")
        return decode(self.page.screenshot(clip=self.box, style=_UNCLUTTERED))[..., :3]

    def shows(self, condition):
        """Wait until the view meets a condition, and return it."""
        return until(lambda: condition(image := self.pixels()) and [image])[0]


def color_at(image, x, y):
    row, column = int(y * image.shape[0]), int(x * image.shape[1])
    return image[row - 2 : row + 3, column - 2 : column + 3].mean((0, 1))


def tinged(colors, channel):
    """Whether one channel is well above both others."""
    others = colors[..., [c for c in range(3) if c != channel]].amax(-1)
    return colors[..., channel] > torch.maximum(1.4 * others, others + 0.08)
