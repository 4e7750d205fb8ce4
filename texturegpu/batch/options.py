"""From the keywords of a command, each of which can also be its flag's text, to a checked `Setup`."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from texturegpu.backends import BACKENDS
from texturegpu.engine.budget import DEFAULT_BUDGET
from texturegpu.errors import InputError, Remark, Say, WrongArgument
from texturegpu.inputs.selection import select
from texturegpu.maps import levels_of
from texturegpu.readers import open_reader
from texturegpu.readers.vectors import is_polygons
from texturegpu.spec.config import find_config, read_protocol
from texturegpu.spec.settings import as_choice, is_integer
from texturegpu.spec.text import parse_setting
from texturegpu.writers.stored import stored_files
from .discovery import is_folder
from .setup import Setup

SELECTION_KEYWORDS = "labels", "label_field", "mask", "label", "band", "frames", "raw", "luma", "bounds"
_LEAST_MEMORY = 10**6


@dataclass(frozen=True)
class Options:
    setup: Setup
    pools_levels: bool  # all the inputs are to get one set of levels
    shard: slice  # of the inputs
    scheduler: str | None
    other_files: list[Path]  # that the command reads, and so must not write


def read_options(
    say: Say,
    for_table: bool = False,
    /,
    *,
    config: str | os.PathLike[str] | None = None,
    levels_from: Any = None,
    backend: str = "auto",
    device: int | None = None,
    threads: int | None = None,
    max_memory: int | str = DEFAULT_BUDGET,
    shard: Sequence[int] | str | None = None,
    scheduler: str | None = None,
    **keywords: Any,
) -> Options:
    selection = select(**{name: keywords.pop(name) for name in SELECTION_KEYWORDS if name in keywords})
    settings = {name: parse_setting(name, value) for name, value in keywords.items()}
    spec, pools_levels = read_protocol(config, settings, for_table=for_table, say=say)
    setup = Setup(spec, selection, as_choice("backend", backend, BACKENDS), device, threads, parse_bytes(max_memory))
    other_files = [] if config is None else [find_config(config)]
    if levels_from is not None:
        setup = _with_levels_from(levels_from, setup, pools_levels, say)
        pools_levels = False
    if isinstance(levels_from, str | os.PathLike):
        other_files += stored_files(Path(levels_from))
    return Options(setup, pools_levels, parse_shard(shard), scheduler, other_files)


def check_overlays(setup: Setup) -> None:
    """Refuse a mask or labels for all the inputs that cannot be opened: that is a wrong call, and no fault of each."""
    for flag, overlay in ("--mask", setup.selection.mask), ("--labels", setup.selection.labels):
        if not (overlay and isinstance(overlay.source, Path)) or is_folder(overlay.source):
            continue
        try:
            with ExitStack() as files:
                if is_polygons(overlay.source) or overlay.field is not None:
                    overlay.open(files, volumes=False)
                else:
                    files.enter_context(open_reader(overlay.source))
        except InputError as error:
            raise ValueError(f"{flag} {error}") from error


def _with_levels_from(earlier: Any, setup: Setup, pools_levels: bool, say: Say) -> Setup:
    try:
        levels = replace(levels_of(earlier), argument="--levels-from")
    except InputError as error:  # a wrong call, and no fault of each input
        raise ValueError(f"--levels-from {error}") from error
    idle = levels.overridden(setup.spec)
    if pools_levels and "value_range" not in idle:
        idle.append("value_range")
    for name in idle:
        say(Remark(f"--{name.replace('_', '-')} has no effect beside --levels-from; leave one of them out", "warning"))
    return replace(setup, spec=levels.in_spec(setup.spec), levels=levels)


def parse_bytes(size: Any) -> int:
    """Read a number of bytes, or a size such as 512MB or 1.5GiB."""
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,15})?) *(?:([kmgt])(i)?)?b?", str(size).strip().lower())
    if match:
        count = int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
        if count >= _LEAST_MEMORY:
            return count
    raise WrongArgument(
        "max_memory", size, f"give a size of at least {_LEAST_MEMORY // 10**6}MB, such as 512MB or 2GiB"
    )


def parse_shard(shard: Any) -> slice:
    """Return the inputs of shard I/N. Shard N is shard 0, so that a job array can count from either 0 or 1."""
    if shard is None:
        return slice(None)
    text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) and all(map(is_integer, shard)) else str(shard)
    match = re.fullmatch(r"([0-9]{1,9}) */ *([0-9]{1,9})", text.strip())
    if not match or int(match[2]) == 0 or int(match[1]) > int(match[2]):
        raise WrongArgument("shard", shard, "give I/N, such as 3/8, with I counted from 0 to N − 1 or from 1 to N")
    return slice(int(match[1]) % int(match[2]), None, int(match[2]))
