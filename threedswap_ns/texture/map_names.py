"""Tell a material's maps apart by their names, as ambientCG, Poly Haven, 3dtextures.me and Substance give them."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from threedswap_ns.errors import UserError

_NAMES = {
    "color": "basecolor basecolour color colour col diffuse diff albedo",
    "normal_gl": "normalgl norgl nrmgl normalopengl normalogl",
    "normal_dx": "normaldx nordx nrmdx normaldirectx",
    "normal": "normal normals norm nor nrm",
    "roughness": "roughness rough",
    "gloss": "glossiness gloss smoothness",
    "metallic": "metallic metalness metal",
    "occlusion": "ambientocclusion mixedao occlusion occ ao",
    "packed": "occlusionroughnessmetallic orm arm",
    "height": "displacement height disp bump",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
_PREVIEWS = {"preview", "prev", "thumbnail", "thumb", "sphere", "render", "material"}
_LONGEST = 3
"""Words in the name of a role."""


def _words(file: str) -> list[str]:
    """Without numbers, sizes and formats."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", PurePosixPath(file).stem)
    return [word for word in re.findall(r"[^\W\d_]+", spaced.lower()) if word not in ("k", "jpg", "png", "map")]


def _role(words: Sequence[str]) -> tuple[str | None, int]:
    """The last that they name, and the word at which it starts. A material may itself be called rough or metal."""
    for end in range(len(words), 0, -1):
        for start in range(max(0, end - _LONGEST), end):
            if role := _ROLES.get("".join(words[start:end])):
                return role, start
    return None, 0


def place_maps(files: Sequence[str], name: str) -> tuple[dict[str, str], list[str]]:
    """The file for each role, and those that have none and are not previews. `name` is the set's, for an error."""
    words = {file: _words(file) for file in sorted(files)}
    shown = [file for file in words if not _PREVIEWS.intersection(words[file][-1:])]
    colors = [file for file in shown if _role(words[file])[0] == "color"] or [
        file for file in files if len(files) == 1 and not _role(words[file])[0]
    ]
    if not colors:
        listed = f"It holds {', '.join(sorted(files)[:6])}." if files else "It holds no image."
        raise UserError(f"The material {name} has no colour map. {listed} Name one like wood_color.jpg.")
    subject = words[colors[0]][: _role(words[colors[0]])[1]]
    if len({re.sub(r"(?i)\d+k|jpg|png", "", PurePosixPath(file).stem) for file in colors}) > 1:
        raise UserError(f"The material {name} has several colour maps ({', '.join(colors[:6])}). Keep one set in it.")
    placed, unplaced = {"color": colors[0]}, []
    for file in (file for file in words if file not in colors):
        own = words[file][len(subject) :] if words[file][: len(subject)] == subject else words[file]
        if role := _role(own)[0]:
            placed.setdefault(role, file)
        elif own and not _PREVIEWS.intersection(own):
            unplaced.append(file)
    return placed, unplaced
