import shlex

import pytest
from click.testing import CliRunner

from skdtm.cli import main
from skdtm.datasets import make_stroke_cohort


@pytest.fixture
def stroke(tmp_path, monkeypatch):
    """Work inside a folder that holds a small cohort."""
    cohort = make_stroke_cohort(48, shape=(8, 8, 8), folder=tmp_path, random_state=0)
    monkeypatch.chdir(tmp_path)
    return cohort.frame


@pytest.fixture
def run():
    """Run a command line that must succeed, and return what it printed."""

    def run(line):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run


@pytest.fixture
def fail():
    """Run a command line that must fail with one line, and return its output."""

    def fail(line):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code > 0
        (error,) = [
            x for x in result.stderr.splitlines() if not x.startswith("Warning")
        ]
        assert error.startswith("Error: ")
        return result.stdout + error

    return fail
