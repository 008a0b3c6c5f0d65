from pathlib import Path

import pytest
from click.testing import CliRunner

from selsearch_cli.cli import main
from selsearch_cli.parallel import pool
from selsearch_cli.sources import mapping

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


@pytest.fixture(scope="module")
def in_this_process():
    """With no time limit, work for one core starts no worker, which would take a second."""
    try_each = mapping.try_each

    def unlimited(*arguments, jobs, timeout, **options):
        return try_each(*arguments, jobs=jobs or 1, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mapping, "try_each", unlimited)
        patch.setattr(pool, "core_count", lambda jobs: jobs or 1)
        yield
