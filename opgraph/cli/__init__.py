"""The `opgraph` command: its options, and how it ends."""

import argparse
import io
import os
import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from opgraph.cli import commands
from opgraph.dims import FreeDim, Shape
from opgraph.errors import Error, printable


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be outside the terminal's encoding
    try:
        for script in options.operators:
            runpy.run_path(script)
        options.command(options)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `opgraph ops | head`; Python would flush again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (Error, OSError, MemoryError) as error:
        message = "\n".join(map(printable, (str(error) or "out of memory").split("\n")))
        print(f"opgraph: error: {message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Also takes the input files that follow an option, which argparse leaves over once it has read the model."""
    parser = _parser()
    options, left_over = parser.parse_known_args(arguments)
    if left_over:
        if "inputs" not in options or any(word.startswith("-") for word in left_over):
            parser.error(f"unrecognized arguments: {' '.join(left_over)}")
        options.inputs += left_over
    return options


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opgraph", description="Inspects, runs and converts Caffe, Caffe2, ONNX and opgraph models."
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(function: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        own = subparsers.add_parser(function.__name__, help=function.__doc__, description=function.__doc__)
        own.set_defaults(command=function)
        own.add_argument(
            "--operators", action="append", default=[], metavar="FILE.py", help="run this first, to register operators"
        )
        return own

    inspect, run, convert, profile, draw = map(
        command, (commands.inspect, commands.run, commands.convert, commands.profile, commands.draw)
    )
    for each in (inspect, run, convert, profile, draw):
        _add_model_arguments(each)
    for each in (run, profile):
        each.add_argument("inputs", nargs="*", metavar="INPUT", help="FILE.npy, NAME=FILE.npy, or FILE.npz")
        each.add_argument("--device", default="cpu", help="where to run (default: cpu)")
        each.add_argument("--threads", type=int, help="(default: all cores)")
    run.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.npz", help="where the outputs go")
    convert.add_argument("output", type=Path, help="a .safetensors or .onnx file")
    profile.add_argument("--repeats", type=int, default=10, help="runs to take the median of (default: 10)")
    profile.add_argument("--trace", type=Path, metavar="FILE.json", help="also write a trace for Perfetto")
    draw.add_argument("-o", "--output", type=Path, metavar="FILE", help=".svg, .png, .pdf or .dot (default: print DOT)")
    command(commands.ops).add_argument("name", nargs="?", help="an operator to describe")
    return parser


def _add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a .safetensors, .onnx or .prototxt file, or a Caffe2 net")
    parser.add_argument("-w", "--weights", type=Path, metavar="FILE", help="a .caffemodel, or a Caffe2 init net")
    parser.add_argument("--phase", choices=["test", "train"], default="test", help="of a Caffe or ONNX model")
    parser.add_argument("--stage", action="append", default=[], help="of a Caffe net (may be repeated)")
    parser.add_argument("--level", type=int, default=0, help="of a Caffe net")
    parser.add_argument(
        "-b", "--blob", action="append", default=[], help="keep only what computes this output (may be repeated)"
    )
    parser.add_argument(
        "-s",
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="NAME=SIZES",
        help="an input's shape, such as data=batch,3,224,224 (may be repeated)",
    )


def _named_shape(text: str) -> tuple[str, Shape]:
    name, _, listed = text.rpartition("=")
    sizes = [size.strip() for size in listed.split(",")] if listed else []
    if not name or not all(size.isdecimal() or size.isidentifier() for size in sizes):
        raise argparse.ArgumentTypeError(f"write a shape as in data=batch,3,224,224, not {text!r}")
    return name, tuple(int(size) if size.isdecimal() else FreeDim(size) for size in sizes)
