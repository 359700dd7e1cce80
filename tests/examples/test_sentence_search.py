import subprocess
import sys

import pytest
import torch
from click.testing import CliRunner

from examples import sentence_search
from tests.models import MINILM, pretrained


def torch_scores(query, sentences):
    tokens = pretrained("AutoTokenizer", MINILM)([query, *sentences], padding=True, return_tensors="pt")
    with torch.no_grad():
        states = pretrained("AutoModel", MINILM)(**tokens).last_hidden_state
    means = torch.stack([rows[mask.bool()].mean(0) for rows, mask in zip(states, tokens.attention_mask, strict=True)])
    return dict(zip(sentences, torch.cosine_similarity(means[:1], means[1:]).tolist(), strict=True))


@pytest.mark.models
def test_the_saved_model_gives_pytorchs_ranking_without_pytorch(run_example, tmp_path):
    command = [sys.executable, sentence_search.__file__]
    first = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True, timeout=300)
    assert first.stdout.splitlines()[1].endswith("The puppy chewed through my slippers.")

    printed = run_example("sentence_search.py", "The battery is dead.")

    expected = torch_scores("The battery is dead.", sentence_search.SENTENCES)
    found = {line[8:]: float(line[:6]) for line in printed.splitlines()}
    assert list(found) == sorted(expected, key=expected.get, reverse=True)[:5]
    assert found == pytest.approx({sentence: expected[sentence] for sentence in found}, abs=1e-3)

    not_utf8 = run_example("sentence_search.py", b"Is the battery dead\xe9", "No charge")
    expected = torch_scores("Is the battery dead?", ["No charge"])
    assert float(not_utf8[:6]) == pytest.approx(expected["No charge"], abs=1e-3)


@pytest.mark.parametrize(("name", "cause"), [("notes.txt", "notes.txt"), ("missing/model.ops", "no folder")])
def test_a_bad_model_path_is_named(name, cause, tmp_path):
    (tmp_path / "notes.txt").write_text("not a stream")
    result = CliRunner().invoke(sentence_search.main, ["--model", tmp_path / name])
    assert result.exit_code == 2
    assert cause in result.stderr
