"""What installing asks of an environment, and what we tell users to install."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numba
import pytest

from selsearch_cli._support import jit

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_every_dependency_has_a_floor_that_ci_pins():
    pins = subprocess.check_output([sys.executable, ROOT / ".ci/floors.py"], text=True).split()
    names = {re.match(r"[\w.-]+", requirement)[0] for requirement in PROJECT["dependencies"]}
    assert names <= {pin.partition("==")[0] for pin in pins}
    assert {"numpy==1.26", "pillow==11"} <= set(pins)


def test_no_hint_installs_this_project_from_pypi():
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]
    for path in [*pages, *ROOT.glob("selsearch_cli/**/*.py"), *ROOT.glob("scripts/**/*.sh")]:
        assert not re.search(r"install( -\S+)* ['\"]?selsearch(-cli)?\b[\[=']", path.read_text()), (
            path
        )


@pytest.mark.parametrize("option", [*jit._OPTIONS, "_nrt", "forceinline", "no_cpython_wrapper"])
def test_numba_still_knows_the_options_that_it_does_not_document(option):
    assert hasattr(numba.core.cpu.CPUTargetOptions, option)
