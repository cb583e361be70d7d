"""The `threedswap` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

from dataclasses import fields
from functools import partial
from typing import Annotated, Any

import tyro

from threedswap_ns.commands.candidates import Candidates
from threedswap_ns.commands.demo import Demo
from threedswap_ns.commands.export import Export
from threedswap_ns.commands.retexture import Retexture
from threedswap_ns.commands.score import Score
from threedswap_ns.process import tune_process
from threedswap_ns.terminal.messages import as_flag, refusing, show_log, training_flags

Commands = (
    Annotated[Demo, tyro.conf.subcommand("demo")]
    | Annotated[Candidates, tyro.conf.subcommand("candidates")]
    | Annotated[Retexture, tyro.conf.subcommand("retexture")]
    | Annotated[Export, tyro.conf.subcommand("export")]
    | Annotated[Score, tyro.conf.subcommand("score")]
)


def _flags(command: Any, name: str) -> str | None:
    """An option that the command lacks is one for training."""
    own = {field.name for field in fields(command)}
    name = "output_dir" if name == "output" and "output_dir" in own else name
    return as_flag(name) if name.partition(".")[0] in own else training_flags(name)


def main(args: list[str] | None = None) -> None:
    command = tyro.cli(Commands, args=args, description="Re-texture captured 3D objects.")  # type: ignore[call-overload]
    flags, run = partial(_flags, command), getattr(command, "load_config", None)
    show_log(flags)
    with refusing(flags, run=run and (run if run.is_dir() else run.parent)):
        tune_process()
        command.main()
