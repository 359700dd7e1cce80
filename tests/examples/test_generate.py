import pytest
import transformers

from benchmarks.training import transformers_tokens
from examples import generate
from router import Client

pytestmark = pytest.mark.models

PROMPT = "In a shocking finding, scientists discovered a herd of"
COUNT = 16


@pytest.fixture(scope="module")
def expected():
    tokenizer = transformers.AutoTokenizer.from_pretrained(generate.MODEL)
    prompt = tokenizer.encode(PROMPT)
    added = transformers_tokens(transformers.AutoModelForCausalLM.from_pretrained(generate.MODEL), prompt, COUNT)
    return prompt, added, tokenizer.decode(prompt + added)


@pytest.mark.parametrize("runner", ["numpy", "torch", "server"])
def test_the_tokens_are_those_of_transformers_and_all_steps_share_a_graph(expected, runner, request):
    class Counting(generate.Decoder):
        def forward(self, tokens, caches, position):
            captured.append(tokens.size)
            return super().forward(tokens, caches, position)

    (prompt, added, _), captured = expected, []
    with Client(request.getfixturevalue("server").address if runner == "server" else runner) as client:
        assert list(Counting(client).generate(prompt, COUNT)) == added
    assert captured == [len(prompt), 1]


def test_it_prints_the_text_without_pytorch(expected, run_example):
    assert run_example("generate.py", PROMPT, "--tokens", str(COUNT)) == f"{expected[2]}\n"
