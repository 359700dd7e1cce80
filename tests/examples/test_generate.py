import click
import numpy as np
import pytest
import torch
import transformers
from click.testing import CliRunner

import ir
from examples import generate
from router import Client

pytestmark = pytest.mark.models

MESSAGES = ["Name three rivers.", "Which of them is the longest?"]
COUNT = 12


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    generate.import_model(path := tmp_path_factory.mktemp("model") / "smollm2.ops")
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def turns():
    """For each message, transformers' prompt, the tokens that it adds, their text and their logits."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(generate.MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(generate.MODEL, dtype=torch.float32)
    history, found = [], []
    for message in MESSAGES:
        history.append({"role": "user", "content": message})
        given = tokenizer.apply_chat_template(
            history, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        options = {"do_sample": False, "max_new_tokens": COUNT, "output_logits": True, "return_dict_in_generate": True}
        result, prompt = model.generate(**given, **options), given["input_ids"][0].tolist()
        added = [token for token in result.sequences[0, len(prompt) :].tolist() if token != generate.END_OF_TURN]
        history.append({"role": "assistant", "content": tokenizer.decode(added)})
        found.append((prompt, added, tokenizer.decode(added), torch.cat(result.logits).numpy()))
    return found


@pytest.mark.parametrize("runner", ["numpy", "numba", "torch", "onnxruntime", "server"])
def test_one_file_gives_the_tokens_and_logits_of_transformers(path, turns, runner, request):
    with Client(request.getfixturevalue("server").address if runner == "server" else runner) as client:
        chat = generate.Chat(ir.load(path, mmap=True), client)
        assert [list(chat.reply(message, COUNT)) for message in MESSAGES] == [added for _, added, *_ in turns]
        prompt, added, _, logits = turns[0]
        found = [chat.step([prompt], 0), *(chat.step([[added[at]]], len(prompt) + at) for at in range(3))]
        np.testing.assert_allclose([one.numpy() for one in found], logits[:4], rtol=0, atol=1e-3)
        with pytest.raises(click.ClickException, match="longer than the cache"):
            next(chat.reply("la " * generate.SLOTS, 1))


def test_it_prints_the_answer_without_pytorch(path, turns, run_example):
    assert run_example("generate.py", MESSAGES[0], "--tokens", str(COUNT), "--model", path) == f"{turns[0][2]}\n"


def test_a_blank_line_is_not_a_message(path, turns):
    typed = f"\n{MESSAGES[0]}\n \n{MESSAGES[1]}\n"
    result = CliRunner().invoke(generate.main, ["--tokens", COUNT, "--model", path, "--dtype", "f32"], input=typed)
    assert result.stdout == f"{turns[0][2]}\n{turns[1][2]}\n"


def test_a_byte_that_is_not_utf8_is_read_as_a_question_mark(path, turns):
    message = MESSAGES[1].replace("?", "\udce9")
    with Client() as client:
        chat = generate.Chat(ir.load(path, mmap=True), client)
        assert [list(chat.reply(one, COUNT)) for one in (MESSAGES[0], message)] == [added for _, added, *_ in turns]


def test_a_dtype_that_the_saved_graph_does_not_have_is_refused(path):
    result = CliRunner().invoke(generate.main, ["Hello", "--model", path, "--dtype", "bf16"])
    assert result.exit_code == 2
    assert "smollm2.ops is in f32" in result.stderr
