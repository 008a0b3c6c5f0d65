"""What `--help` prints, for every command."""

import re

import click
import pytest
from PIL import Image
from skimage import data

from selsearch_cli import open_proposals
from selsearch_cli.cli import main
from selsearch_cli.cli.help_layout import HEADINGS

SCREEN_LINES = 24
LONGEST_SECTION = 12


def commands_under(group, path=()):
    yield path, group
    if isinstance(group, click.Group):
        context = click.Context(group)
        for name in group.list_commands(context):
            yield from commands_under(group.get_command(context, name), (*path, name))


COMMANDS = dict(commands_under(main))
every_command = pytest.mark.parametrize("path", COMMANDS, ids=" ".join)


def flags_of(command):
    return {flag for one in command.params if isinstance(one, click.Option) for flag in one.opts}


@every_command
def test_help_fits_one_screen_or_is_grouped(selsearch, path):
    text = selsearch(*path, "--help").stdout
    _, *sections = re.split(r"^\S.*:$", text, flags=re.MULTILINE)
    lengths = [len(re.findall(r"^  \S", section, re.MULTILINE)) for section in sections]
    assert len(text.splitlines()) <= SCREEN_LINES or len(lengths) > 1
    assert max(lengths) <= LONGEST_SECTION
    listed = re.findall(r"^  (-\S+?)(?:, (-\S+))?(?: |$)", text, re.MULTILINE)
    assert flags_of(COMMANDS[path]) <= {flag for flags in listed for flag in flags}


@every_command
def test_examples_use_commands_and_options_that_exist(selsearch, path):
    for example in re.findall(r"^    selsearch (.*)", selsearch(*path, "--help").stdout, re.M):
        words = tuple(example.split())
        command = COMMANDS.get(words[:2]) or COMMANDS[words[:1]]
        assert set(re.findall(r" (--?[a-z][\w-]*)", example)) <= flags_of(command), example


def test_every_option_with_a_heading_exists():
    assert set(" ".join(HEADINGS.values()).split()) <= set().union(
        *map(flags_of, COMMANDS.values())
    )


@pytest.mark.usefixtures("in_this_process")
def test_the_help_of_run_tells_how_to_get_fewer_larger_and_smaller_boxes(selsearch, tmp_path):
    Image.fromarray(data.coffee()).save(tmp_path / "a.png")
    advice = re.findall(r"(\w+) boxes +(--\S+) ([\d:]+)", selsearch("run", "--help").stdout)
    counts, sides = {}, {}
    for wish, *options in [["default"], *advice]:
        output = tmp_path / f"{wish}.h5"
        selsearch("run", tmp_path / "a.png", "-j", 1, *options, "-o", output)
        with open_proposals(output) as file:
            counts[wish], sides[wish] = len(file["a.png"]), file["a.png"].xywh[:, 2:].mean()
    assert 0 < counts["fewer"] < counts["default"] / 10
    assert sides["smaller"] < sides["default"] < sides["larger"]
