"""What installing asks of an environment, and what we tell users to install."""

import re
import tomllib
from pathlib import Path

import numba
import pytest

from selsearch_cli._support import jit

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_the_docs_install_with_the_python_that_we_test():
    version = (ROOT / ".python-version").read_text().strip()
    assert PROJECT["requires-python"] == f">={version}"
    for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for command in re.findall(r"(?:pipx|uv tool) install[^`#\n]*", path.read_text()):
            assert f"--python {version} " in command, path


def test_no_hint_installs_this_project_from_pypi():
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]
    for path in [*pages, *ROOT.glob("selsearch_cli/**/*.py"), *ROOT.glob("scripts/**/*.sh")]:
        assert not re.search(r"install( -\S+)* ['\"]?selsearch(-cli)?\b[\[=']", path.read_text()), (
            path
        )


@pytest.mark.parametrize("option", [*jit._OPTIONS, "_nrt", "forceinline", "no_cpython_wrapper"])
def test_numba_still_knows_the_options_that_it_does_not_document(option):
    assert hasattr(numba.core.cpu.CPUTargetOptions, option)
