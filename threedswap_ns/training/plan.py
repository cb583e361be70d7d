"""What is left to do in a run: a pure function of what it has done and what is asked of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from threedswap_ns.errors import UserError
from threedswap_ns.training.settings import Settings, settle

_BUDGETS = "surfels_per_pixel", "most_surfels"
_FIXED_AT_THE_START = "sh_degree", "load_splat"
_OF_THE_SURFACE = "uv", "texture_size", "most_object_surfels"


@dataclass(frozen=True, kw_only=True)
class Done:
    """What a saved run has done."""

    settings: Settings
    fitted: bool
    """Whether its reconstruction is finished."""
    textured: bool
    object_chosen: bool
    object: str = ""
    """What chose it, or is to. Empty for the default."""
    masks: Mapping[str, int] = field(default_factory=dict)
    """A digest of each photo's mask of pixels to ignore."""
    edited: bool = False
    swap: str | None = None
    """The digest of a swap that it has not finished."""
    swap_rounds: int = 0


@dataclass(frozen=True, kw_only=True)
class Asked:
    settings: Mapping[str, Any] = field(default_factory=dict)
    """As `settle` takes them."""
    object: str = ""
    masks: Mapping[str, int] = field(default_factory=dict)
    swap: str | None = None
    edit_elsewhere: bool = False
    """Whether the reference's edit lies mostly off the run's object."""


@dataclass(frozen=True)
class Plan:
    settings: Settings
    start: Literal["photos", "checkpoint", "surface"] | None
    """Where the reconstruction starts. From the surface, only the geometry is kept. None if it has nothing to do."""
    choose_object: bool = False
    swap_from: int | None = None
    """The first round of the swap that is still to be done, if there is a swap."""
    reason: str = ""
    """Why work that was done is done again."""


def _reason_to_redo(done: Done, asked: Asked, changed: list[str], new_object: bool) -> str:
    if new_object:
        return (
            "the reference is painted on something else"
            if asked.object in ("", done.object)
            else "the object is another"
        )
    if any(done.masks.get(name, digest) != digest for name, digest in asked.masks.items()) and done.fitted:
        return "the capture's masks have changed"
    return next((f"`{name}` has changed" for name in changed if name in _OF_THE_SURFACE and done.textured), "")


def remaining(done: Done | None, asked: Asked, device_type: str) -> Plan:
    """Every option that is asked for either takes effect or is refused."""
    settings, swapping = settle(asked.settings, done.settings if done else None, device_type), asked.swap is not None
    if settings.uv == "none" and asked.settings.get("uv") is None and done and (done.fitted or swapping):
        settings = replace(settings, uv="atlas")
    if settings.uv == "none" and swapping:
        raise UserError("A swap needs a texture. Do not set `uv` to none.")
    first_round = 0 if swapping else None
    if done is None:
        return Plan(settings, "photos", True, first_round)

    changed = [name for name, value in vars(settings).items() if value != getattr(done.settings, name)]
    for name in changed:
        if name in _FIXED_AT_THE_START or (name in _BUDGETS and (done.fitted or done.textured)):
            raise UserError(
                f"The loaded run was made with `{name}` {getattr(done.settings, name)}, which its geometry depends on. "
                "Leave that option out, or start a new run."
            )
    resumed = swapping and asked.swap == done.swap
    new_object = asked.object not in ("", done.object) or (asked.edit_elsewhere and not resumed)
    reason = _reason_to_redo(done, asked, changed, new_object)
    if not (done.fitted or done.textured):
        return Plan(settings, "checkpoint", new_object or not done.object_chosen, first_round)
    if reason:
        lost = " The loaded run's edits are not carried over." if done.edited else ""
        notice = f"The geometry is kept, and the texture is made anew, because {reason}.{lost}"
        return Plan(settings, "surface", new_object, first_round, notice)
    if not done.fitted:
        return Plan(settings, "checkpoint", False, first_round)
    if not done.textured and settings.uv != "none":
        return Plan(settings, "surface", False, first_round)
    return Plan(replace(settings, steps=done.settings.steps), None, False, done.swap_rounds if resumed else first_round)
