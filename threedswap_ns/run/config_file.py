"""config.yml, without running the code that it names. nerfstudio's commands need it, and the core only to migrate."""

from pathlib import Path
from typing import Any

import yaml

from threedswap_ns.errors import UserError

NAME = "config.yml"
_BARE = "!!python/object:threedswap_ns.plugin.config.RunConfig\nmethod_name: texture-gs\n"
"""The options that it leaves out take their defaults as it is loaded."""
_PYTHON = "tag:yaml.org,2002:python/"
_OF_ITS_OWN_COMMAND = "load_dir", "load_step", "load_checkpoint", "load_config", "run_dir", "relative_model_dir"


class _Loader(yaml.SafeLoader):
    """Reads an object as a dict, whose "class" is its class's name, and a path as a path."""


def _construct(loader: yaml.SafeLoader, tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return {"class": tag.rpartition(".")[2], **loader.construct_mapping(node, deep=True)}  # type: ignore[dict-item]
    if isinstance(node, yaml.SequenceNode):
        items = loader.construct_sequence(node, deep=True)
        return Path(*items) if tag.endswith("Path") else tuple(items)
    return tag


_Loader.add_multi_constructor(_PYTHON, _construct)


def read_options(path: Path) -> dict[str, Any]:
    try:
        options = yaml.load(path.read_bytes(), _Loader)
    except (OSError, yaml.YAMLError, TypeError, RecursionError) as error:
        raise UserError(f"Cannot read {path} as a run's options. Give a run's folder, or its config.yml.") from error
    if not isinstance(options, dict) or options.get("class") not in ("RunConfig", "SwapRunConfig"):
        raise UserError(f"{path} is not a run of texture-gs or 3dswap-gs.")
    return options


def for_new_run(source: bytes | None, folder: Path) -> bytes:
    """The options of the run that a new one in `folder` is made from, or else the defaults."""
    try:
        root = yaml.compose(source or _BARE, yaml.SafeLoader)
    except yaml.YAMLError:
        root = None
    if not isinstance(root, yaml.MappingNode):
        return for_new_run(None, folder)

    def text(value: str) -> yaml.Node:
        return yaml.ScalarNode("tag:yaml.org,2002:str", value)

    place = yaml.SequenceNode(f"{_PYTHON}object/apply:pathlib.Path", [text(str(folder))])
    root.value = [pair for pair in root.value if pair[0].value not in _OF_ITS_OWN_COMMAND] + [(text("run_dir"), place)]
    return yaml.serialize(root).encode()
