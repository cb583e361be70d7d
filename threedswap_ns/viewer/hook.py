"""How the panel gets into the viewer."""

from typing import Any

from nerfstudio.viewer.viewer_elements import ViewerControl

from threedswap_ns.viewer.subject import Subject


class PanelHook(ViewerControl):
    """The viewer finds this among the pipeline's attributes. Other commands never load the panel."""

    subject: Subject

    def _setup(self, viewer: Any) -> None:
        from threedswap_ns.viewer.panel import Panel

        super()._setup(viewer)
        self.panel = Panel(self, self.subject)
