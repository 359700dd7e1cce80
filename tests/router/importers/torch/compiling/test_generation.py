"""transformers' `generate`, whose sizes and caches change with every token."""

import pytest
import torch
import transformers
from torch._dynamo.testing import CompileCounterWithBackend

import runners
from router.importers.torch.backend_state import BackendState
from tests.models import MODELS, untrained
from tests.router.importers.torch.compiling.tools import compiled, crossing, stored_bytes

PROMPT = torch.tensor([[5, 9, 2, 7]])
WIDTH, VOCABULARY = 128, 50


def llama():
    sizes = {"hidden_size": WIDTH, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=VOCABULARY, eos_token_id=None, **sizes))


def logits(model, prompt, count, **options):
    settings = {"return_dict_in_generate": True, "output_logits": True, "do_sample": False, "disable_compile": True}
    return model.generate(prompt, max_new_tokens=count, **settings, **options).logits


def test_a_new_length_is_not_traced_again_and_leaves_nothing_on_the_runner():
    calls = CompileCounterWithBackend("opstream")
    model, reference = untrained(llama), untrained(llama)
    model.forward = torch.compile(model.forward, backend=calls)
    logits(model, PROMPT, 4)
    client, traces = BackendState.of({}).client, calls.frame_count
    held = stored_bytes(client)
    torch.testing.assert_close(logits(model, PROMPT, 20), logits(reference, PROMPT, 20))
    assert (calls.frame_count, stored_bytes(client)) == (traces, held)


@pytest.mark.exhaustive
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_a_cache_stays_on_a_server(link, cache):
    model, prompt = untrained(llama), PROMPT.repeat(1, 50)
    expected = logits(model, prompt, 8, cache_implementation=cache)
    forward, moved = compiled(model.forward, runner=link.address), []

    def counted(input_ids, **rest):
        results = []
        moved.append(crossing(link, lambda: results.append(forward(input_ids=input_ids, **rest))))
        return results[0]

    model.forward = counted
    torch.testing.assert_close(logits(model, prompt, 8, cache_implementation=cache), expected)
    one_tensor = prompt.numel() * WIDTH * 4  # The cache has four.
    assert max(moved[-1]) < one_tensor / 4


@pytest.mark.exhaustive
def test_beam_search_reorders_the_cache_between_calls():
    model, reference = untrained(llama), untrained(llama)
    model.forward = compiled(model.forward, runner=runners.NumpyRunner())
    torch.testing.assert_close(logits(model, PROMPT, 8, num_beams=3), logits(reference, PROMPT, 8, num_beams=3))


@pytest.mark.models
def test_distilgpt2_writes_what_it_does_in_eager_mode():
    model, inputs = MODELS["distilgpt2"]()
    expected = model.generate(**inputs, max_new_tokens=20)
    model.forward = compiled(model.forward, runner="numba")
    assert model.generate(**inputs, max_new_tokens=20).equal(expected)
