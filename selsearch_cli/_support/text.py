"""Counts, sizes and tables for people to read."""

from collections.abc import Iterable, Mapping, Sequence


def count(number: int, one: str, several: str = "") -> str:
    return f"{number:,} {one if number == 1 else several or one + 's'}"


def in_units(n_bytes: int) -> str:
    from tqdm import tqdm

    return tqdm.format_sizeof(n_bytes, "B")


def as_options(numbers: Mapping[str, float]) -> str:
    """Keyword arguments as they are typed on the command line."""
    return " ".join(f"--{key.replace('_', '-')} {value}" for key, value in numbers.items())


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so that none can steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def table(rows: Iterable[Sequence[str]], align: str = "right") -> str:
    """Rows of text in columns. The first column is aligned left, and the others as `align` says."""
    from tabulate import tabulate

    text = tabulate(
        [list(map(printable, row)) for row in rows], tablefmt="plain", disable_numparse=True,
        stralign=align, colalign=["left"], preserve_whitespace=True,
    )  # fmt: skip
    return "\n".join(line.rstrip() for line in text.split("\n"))
