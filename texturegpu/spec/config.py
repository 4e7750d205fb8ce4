"""Spec settings as people write them: TOML configs, the presets, and the text of flags."""

import json
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from texturegpu.errors import WrongArgument, suggestion
from texturegpu.spec import SETTING_NAMES
from .regions import OWN_CHOICES

MAX_CONFIG_BYTES = 2**20
_NAMES = (*SETTING_NAMES, *OWN_CHOICES)
# A flag also wins over the settings of a config that would otherwise be used in its place.
_DISPLACES = {
    "window": ("windows",),
    "levels": ("bin_width",),
    "quantize": ("bin_width",),
    "bin_width": ("quantize",),
    "distances": ("offsets",),
    "angles": ("offsets",),
}


def presets() -> dict[str, Path]:
    """The configs that ship with texturegpu, by name. A wheel holds them in the package, a checkout beside it."""
    package = Path(__file__).parents[1]
    folder = package / "presets" if (package / "presets").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def read_config(name: str | Path) -> dict[str, Any]:
    """The settings in a TOML file, or in the preset of that name.

    Raises
    ------
    ValueError
        Names the file and what is wrong in it. The values are checked later, by `Spec`.
    """
    path = find_config(name)
    try:
        with path.open("rb") as file:
            saved = file.read(MAX_CONFIG_BYTES + 1)
        if len(saved) > MAX_CONFIG_BYTES:
            raise ValueError(f"it is over {MAX_CONFIG_BYTES:,} bytes long, which no config is")
        return _settings(_parse_toml(_decode(saved)))
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def config_text(settings: Mapping[str, Any], comments: Iterable[str]) -> str:
    """What `read_config` reads as these settings, whose values JSON and TOML write alike."""
    lines = [f"# {json.dumps(comment)[1:-1]}" for comment in comments]
    return "\n".join([*lines, *(f"{name} = {json.dumps(value)}" for name, value in settings.items()), ""])


def with_flags(config: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """A config's settings with those of the flags laid over them."""
    displaced = {other for name in flags for other in _DISPLACES.get(name, ())}
    if flags.get("quantize") == "linear" and "levels" not in flags:
        displaced.discard("bin_width")
    return {name: value for name, value in config.items() if name not in displaced} | dict(flags)


def parse_setting(name: str, value: Any) -> Any:
    """A setting with its text forms, such as "5x9" and "0:4096", read. What is not understood is left for `Spec`."""
    if isinstance(value, list) and name in _LISTS:
        parts = [_LISTS[name](member) if isinstance(member, str) else [member] for member in value]
        return [member for part in parts for member in part]
    if isinstance(value, list):
        return [_number(member) if isinstance(member, str) else member for member in value]
    return (_LISTS | _SINGLES).get(name, _word)(value) if isinstance(value, str) else value


def find_config(name: str | Path) -> Path:
    path, shipped = Path(name), presets()
    preset = shipped.get(str(name).lower().replace("_", "-").removesuffix(".toml"))
    try:
        if path.exists() and not (preset and path.is_dir()):
            return path
    except OSError as error:
        raise WrongArgument("config", str(name), str(error.strerror)) from error
    if preset is None:
        allowed = f"no such file or preset; {suggestion(path.stem, shipped)}The presets: {', '.join(shipped)}"
        raise WrongArgument("config", str(name), allowed)
    return preset


def _decode(saved: bytes) -> str:
    # Settings are ASCII, so a byte from some other code page is in a comment, or is refused with its value.
    text = saved.decode(json.detect_encoding(saved), errors="replace")
    return re.sub("\r+\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")


def _parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("its brackets are nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        hint = 'write name = value, with text in straight quotes, as in window = "5x9", and true or false in lower case'
        raise ValueError(f"not valid TOML: {error}, in {line[:80]!r}; {hint}") from error


def _settings(table: Mapping[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in table.items():
        name = re.sub("[- ]", "_", key.strip().lower())
        if name not in _NAMES:
            hint = "put the settings at the top, under no [section]. " if isinstance(value, dict) else ""
            hint = hint or suggestion(name, _NAMES)
            raise ValueError(f"no such setting as {key[:80]!r}; {hint}The settings: {', '.join(_NAMES)}")
        if name in settings:
            raise ValueError(f"{name} is set twice; keep one")
        settings[name] = parse_setting(name, value)
    return settings


def _word(text: str) -> str:
    return text.strip().lower()


def _number(text: str) -> Any:
    for kind in int, float:
        try:
            return kind(text.replace("−", "-"))
        except ValueError:
            pass
    return text


def _numbers(text: str, between: str, most: int) -> Any:
    """From two to `most` numbers, or else the text as it is."""
    numbers = tuple(map(_number, re.split(between, text)))
    return numbers if 2 <= len(numbers) <= most and not any(isinstance(each, str) for each in numbers) else text


def _size(text: str) -> Any:
    return _numbers(text, "[xX×]", 3) if re.search("[xX×]", text) else _number(text)


def _window(text: str) -> Any:
    if "," in text:
        raise WrongArgument("window", text, "write HEIGHTxWIDTH, such as 5x9, or give several windows to `windows`")
    return _size(text)


def _members(text: str, between: str = r"[,;\s]+") -> list[str]:
    return [member for member in re.split(between, text) if member] or [text]


def _closed_up(text: str, joint: str) -> str:
    """The text without the spaces around `joint`, so that spaces elsewhere can part the members of a list."""
    return "".join(part.strip() for part in re.split(f"({joint})", text))


_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SINGLES: dict[str, Callable[[str], Any]] = {
    "window": _window,
    "step": lambda text: _size(text.replace(",", "x")),
    "levels": _number,
    "bin_width": _number,
    "fill_value": _number,
    "value_range": lambda text: _numbers(_word(text), ":" if ":" in text else ",", 2),
    "symmetric": lambda text: _TRUTH.get(_word(text), text),
}
_LISTS: dict[str, Callable[[str], list[Any]]] = {
    "features": lambda text: _members(text.replace("-", "_")),
    "windows": lambda text: [_size(member) for member in _members(_closed_up(text, "[xX×]"))],
    "distances": lambda text: [_number(member) for member in _members(text)],
    "angles": lambda text: [_number(member) for member in _members(text)],
    "offsets": lambda text: [_numbers(member, ",", 3) for member in _members(_closed_up(text, ","), r"[;\s]+")],
}
