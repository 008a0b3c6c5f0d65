from pathlib import Path

import pytest
from click.testing import CliRunner

from selsearch_cli.cli import main

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the evaluation data in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def selsearch():
    """Run the command in this process, check its exit status, and return click's result."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
