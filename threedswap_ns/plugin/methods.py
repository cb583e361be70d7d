"""The two methods, as nerfstudio's entry point finds them."""

from nerfstudio.plugins.types import MethodSpecification

from threedswap_ns.plugin.config import RunConfig, SwapRunConfig

texture_gs = MethodSpecification(
    RunConfig(method_name="texture-gs", vis="viewer+tensorboard"),
    "Texture-GS: surfels whose object wears a UV texture that you can edit.",
)
swap_gs = MethodSpecification(
    SwapRunConfig(method_name="3dswap-gs", vis="viewer+tensorboard"),
    "3DSwapping: re-texture an object from one edited photo or a material.",
)
