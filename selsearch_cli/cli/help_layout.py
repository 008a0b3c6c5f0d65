"""How `--help` lays out a command's options: a long list is split under headings."""

from collections import Counter

import click

# An option has the same heading in every command. Those not named here come first, as "Options".
HEADINGS = {
    "Images": "--images --list --every --column --bands --shard --max-images",
    "Annotations": "--voc --coco --yolo --split --frame --difficult --classes",
    "Boxes": "--min-confidence --max-overlap --max-area --top --min-score --proposals "
    "--object-size --full-resolution --rank --model",
    "Running": "--jobs --scheduler --timeout --seed --allow-failures --prune --overwrite",
}
MOST_UNGROUPED = 7
_OTHERS = "Options"
_HEADING_OF = {flag: heading for heading, flags in HEADINGS.items() for flag in flags.split()}
_FLAGS_WIDTH = 22  # longer flags get a line of their own, so that the texts keep their room


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [one for one in self.get_params(ctx) if isinstance(one, click.Option)]
        headings = list(map(_heading, options))
        counts = Counter(headings)
        sections: dict[str, list[tuple[str, str]]] = {one: [] for one in (_OTHERS, *HEADINGS)}
        for option, heading in zip(options, headings, strict=True):
            grouped = len(options) > MOST_UNGROUPED and counts[heading] > 1
            if record := option.get_help_record(ctx):
                sections[heading if grouped else _OTHERS].append((record[0], _text(option)))
        for heading, rows in sections.items():
            if rows:
                # Padded, so that the texts of all sections start in one column.
                padded = [(flags.ljust(_FLAGS_WIDTH), text) for flags, text in rows]
                with formatter.section(heading):
                    formatter.write_dl(padded, col_max=_FLAGS_WIDTH)


class Group(click.Group):
    command_class = Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        """As they are declared, which is the order of their use."""
        return list(self.commands)


def _heading(option: click.Option) -> str:
    return next((_HEADING_OF[flag] for flag in option.opts if flag in _HEADING_OF), _OTHERS)


def _text(option: click.Option) -> str:
    """As click's, but without ranges such as [x>=1]. A wrong value's error names the range."""
    default = f"  [default: {option.default}]" * bool(option.show_default)
    return f"{option.help}{default}{'  [required]' * option.required}"
