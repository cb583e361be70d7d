"""Find the images that a capture names, though it was written on another system or has been moved since."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path, PureWindowsPath

from threedswap_ns.images import SUFFIXES

_REDUCTIONS = "", "_2", "_4", "_8"


def folded(name: str) -> str:
    """The same for names that Windows or macOS would take for one."""
    return unicodedata.normalize("NFC", name).casefold()


def images_under(folder: Path) -> list[Path]:
    paths = folder.rglob("[!.]*")
    return sorted(path for path in paths if path.suffix.lower() in SUFFIXES)


def _index(folder: Path) -> dict[str, Path]:
    """What a folder holds, by its folded name. An image is there by its stem too."""
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    stems = {folded(path.stem): path for path in paths if path.suffix.lower() in SUFFIXES}
    return stems | {folded(path.name): path for path in paths}


def _file(index: dict[str, Path], name: str) -> Path | None:
    path = Path(name)
    found = index.get(folded(name)) or (index.get(folded(path.stem)) if path.suffix.lower() in SUFFIXES else None)
    return found if found and found.is_file() else None


def locate(root: Path, written: Sequence[str]) -> dict[str, Path]:
    """Each file that a capture in `root` names, or else where it should have been.

    Their case, their suffix and their leading folders may differ, and only reduced copies, as in images_4, may be left.
    Files that were listed in one folder are taken from one folder, so one that was deleted stays deleted.
    """
    index, groups = cache(_index), defaultdict(list)
    for name in written:
        groups[PureWindowsPath(name).parent].append(name)

    def folders(parent: PureWindowsPath, reduction: str | None) -> Iterator[Path]:
        if reduction is None:
            yield root
            return
        if not reduction:
            yield root / parent.as_posix()
        for first, head in enumerate(parent.parts):
            folder = root
            for part in (head + reduction, *parent.parts[first + 1 :]):
                folder = index(folder).get(folded(part), folder / part)
            if folder.is_relative_to(root):
                yield folder

    found: dict[str, Path] = {}
    for reduction in (*_REDUCTIONS, None):
        for parent, names in groups.items():
            for folder in folders(parent, reduction):
                leaves = {name: PureWindowsPath(name).name for name in names}
                files = {name: _file(index(folder), leaf) for name, leaf in leaves.items()}
                if any(files.values()):
                    exact = {name: folder / leaf for name, leaf in leaves.items()}
                    found |= {name: path if path.is_file() else files[name] or path for name, path in exact.items()}
                    break
        if found:
            break
    return {name: found.get(name) or root / name.replace("\\", "/") for name in written}


def locate_one(root: Path, written: str) -> Path:
    return locate(root, [written])[written]


def among(photos: Mapping[str, Path], root: Path, written: Sequence[str]) -> set[Path]:
    """The photos in a list of a split, which may spell them otherwise than the frames do."""
    located = {**locate(root, written), **photos}
    return {located[name] for name in written}


def unique_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Each file's stem. Where stems clash, as many of its folders as tell them apart, then its suffix: left_0001."""
    names = {path: path.stem for path in paths}
    twins = Counter(path.with_suffix("") for path in names)
    for path in names:
        if twins[path.with_suffix("")] > 1:
            names[path] = f"{path.stem}_{path.suffix[1:]}"
    for depth in range(2, max(len(path.parts) for path in names)):
        counts = Counter(names.values())
        for path, name in names.items():
            if counts[name] > 1 and depth < len(path.parts):
                names[path] = f"{path.parts[-depth]}_{name}"
    return names


def files_named_like(names: dict[Path, str], folder: Path) -> dict[Path, Path]:
    """For the photos that have one, the image in `folder` with the photo's name, or its whole file name as in COLMAP.

    Folders may stand for the first words of a name: left/0001.png goes with left_0001.
    """
    files: dict[str, Path] = {}
    for file in images_under(folder):
        parts = file.relative_to(folder).with_suffix("").parts
        files |= {folded("_".join(parts[first:])): file for first in range(len(parts))}
    found = {path: files.get(folded(name)) or files.get(folded(name + path.suffix)) for path, name in names.items()}
    return {path: file for path, file in found.items() if file}
