"""The examples that import a model on their first run, when they cannot."""

import sys

import numpy as np
import pytest
from click.testing import CliRunner

import router
from examples import generate, sentence_search

both = pytest.mark.parametrize("example", [generate, sentence_search], ids=["generate", "sentence_search"])


@both
@pytest.mark.parametrize("missing", ["torch", "transformers"])
def test_a_missing_package_gets_the_command_that_installs_it(example, missing, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, missing, None)
    result = CliRunner().invoke(example.main, ["Hello", "--model", tmp_path / "new.ops"])
    assert result.exit_code == 1
    assert result.stderr.endswith('pip install ".[torch]" transformers\n')


@both
def test_a_model_that_cannot_be_fetched_gets_a_message_and_no_traceback(example, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    result = CliRunner().invoke(example.main, ["Hello", "--model", tmp_path / "new.ops"])
    assert result.exit_code == 1
    assert f"Error: {example.MODEL} could not be imported: " in result.stderr
    assert "Traceback" not in capfd.readouterr().err
    assert not (tmp_path / "new.ops").exists()


@both
def test_a_graph_of_another_model_is_refused(example, tmp_path):
    router.capture(router.ops.relu, np.ones(2, np.float32)).save(tmp_path / "other.ops")
    result = CliRunner().invoke(example.main, ["Hello", "--model", tmp_path / "other.ops"])
    assert result.exit_code == 2
    assert "Invalid value for --model" in result.stderr
