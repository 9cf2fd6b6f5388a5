from typing import Annotated

import typer

from numafit.cli import options
from numafit.cli.output import Output
from numafit.errors import InputError
from numafit.inputs.sources import load_credentials, load_node
from numafit.machine.cpuset import CpuSet
from numafit.machine.score import score
from numafit.machine.topology import oddities
from numafit.observe.node import Node
from numafit.render.owners import map_of
from numafit.render.terminal.machine_map import machine_map
from numafit.render.terminal.output import console, say, say_score, warn


def command(
    output: Output,
    source: options.Source,
    cpus: Annotated[
        list[str],
        typer.Argument(
            metavar="CPUS",
            help="A list such as 0-3,8, or a mask such as 0x10f.",
            show_default=False,
        ),
    ],
    token_file: options.TokenFile = None,
    ca_file: options.CaFile = None,
) -> None:
    """Score a set of CPUs on a machine."""
    wanted = CpuSet.parse_typed(" ".join(cpus))
    if not wanted:
        raise InputError("the CPU list is empty")
    node = load_node(source, load_credentials(token_file, ca_file))
    result = score(node.topology, wanted)
    if output.is_data:
        output.print(result)
    else:
        say_score(result)
        say()
        say(*machine_map(map_of(Node(topology=node.topology), [("", result)]), console().width))
    # What is missing about pods does not bear on a score.
    warn(node.warnings if node.time is None else oddities(node.topology))
