"""Reading YAML settings, with errors that name the file, the key and the valid choices."""

import difflib
import math
import reprlib
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import yaml

from selsearch_cli.errors import UsageError

MAX_BYTES = 256 * 1024
MAX_ALIASES = 1000
MAX_KEYS = 100

# Returns the cleaned value, or raises ValueError with a phrase for what is valid.
type Check = Callable[[Any], Any]


class _Loader(yaml.SafeLoader):
    """Refuses what makes a file ambiguous or lets it expand without bound."""

    aliases = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.aliases += self.check_event(yaml.AliasEvent)
        if self.aliases > MAX_ALIASES:
            raise yaml.YAMLError(f"more than {MAX_ALIASES} aliases")
        return super().compose_node(parent, index)

    def compose_mapping_node(self, anchor: Any) -> Any:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if _plain(key.value) in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats '{key.value}'")
            seen.add(_plain(key.value))
        return node

    def flatten_mapping(self, node: Any) -> None:
        super().flatten_mapping(node)
        if len(node.value) > MAX_KEYS:
            raise yaml.YAMLError(f"a mapping has, or expands to, more than {MAX_KEYS} keys")


# Numbers stay text until they are checked: YAML 1.1 reads 050 as 40, and 1e3 as text.
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: node.value)


def find_config(name: str | Path, presets: Path) -> Path:
    """The file of a preset in the folder `presets`, or else the user's own file."""
    if isinstance(name, str) and name.lower() in preset_names(presets):
        return presets / f"{name.lower()}.yaml"
    if not Path(name).exists() or Path(name).is_dir():
        choices = ", ".join(preset_names(presets))
        raise UsageError(f"'{name}' is neither a YAML file nor a preset. Presets: {choices}.")
    return Path(name)


def preset_names(presets: Path) -> list[str]:
    return sorted(path.stem for path in presets.glob("*.yaml"))


def read_yaml(path: Path) -> Any:
    with path.open("rb") as file:
        text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise UsageError(f"{path} is over {MAX_BYTES // 1024} KB, too large to be a config.")
    return parse_yaml(text, str(path))


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UsageError(f"{source} is not usable YAML: {' '.join(str(error).split())}") from error


def checked(values: Any, checks: Mapping[str, Check], source: str) -> dict[str, Any]:
    """The cleaned values of a mapping whose keys must all be in `checks`."""
    valid = ", ".join(checks)
    if not isinstance(values, Mapping):
        raise UsageError(f"{source}: expected 'key: value' lines. Valid keys: {valid}.")
    cleaned = {}
    for written, value in values.items():
        key = _plain(str(written))
        if key not in checks:
            close = difflib.get_close_matches(key, checks, n=1)
            hint = f" Did you mean '{close[0]}'?" if close else ""
            raise UsageError(f"{source}: unknown key '{written}'.{hint} Valid keys: {valid}.")
        try:
            cleaned[key] = checks[key](value)
        except UsageError:
            raise
        except ValueError as error:
            shown = reprlib.Repr()
            shown.maxlevel = 2
            raise UsageError(f"{source}: '{key}' is {shown.repr(value)}; use {error}.") from None
    return cleaned


def _plain(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def number(least: float, most: float, whole: bool = False) -> Check:
    def check(value: Any) -> float:
        try:
            given = float(value) if isinstance(value, str) else value
        except ValueError:
            given = math.nan
        is_number = isinstance(given, Real) and not isinstance(given, bool)
        if not is_number or not least <= given <= most or (whole and given != int(given)):
            raise ValueError(f"a {'whole ' * whole}number from {least:,} to {most:,}")
        return int(given) if given == int(given) else float(given)

    return check


def choice(choices: Iterable[Any]) -> Check:
    """One of `choices`, in any letter case unless two of them differ only in case."""
    valid = list(choices)

    def check(value: Any) -> Any:
        text = str(value).strip() if isinstance(value, str | int) else ""
        exact = [one for one in valid if str(one) == text]
        matches = exact or [one for one in valid if str(one).lower() == text.lower()]
        if len(matches) != 1:
            raise ValueError(f"one of {', '.join(map(str, valid))}")
        return matches[0]

    return check


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def optional(check: Check) -> Check:
    def check_unless_null(value: Any) -> Any:
        if value is None or (isinstance(value, str) and value.lower() == "none"):
            return None
        try:
            return check(value)
        except ValueError as error:
            raise ValueError(f"{error}, or null") from None

    return check_unless_null


def several(check: Check) -> Check:
    """One value or a list of them, as a tuple without repeats."""

    def check_each(value: Any) -> tuple[Any, ...]:
        values = value if isinstance(value, list | tuple) else [value]
        if not values:
            raise ValueError("at least one value")
        return tuple(dict.fromkeys(map(check, values)))

    return check_each
