"""Generating: 32 greedy tokens of distilgpt2, against transformers on PyTorch in eager mode."""

import runpy
from pathlib import Path

from measuring import is_installed, race, timed

MODEL, PROMPT, COUNT = "distilbert/distilgpt2", "The meaning of life is", 32


def with_torch(prompt):
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval()

    @torch.inference_mode()
    def generate():
        # A bare loop, since `generate` has overheads that are not PyTorch's.
        tokens, unread, cache = [], prompt, None
        for _ in range(COUNT):
            output = model(torch.tensor([unread]), past_key_values=cache, logits_to_keep=1)
            unread, cache = [output.logits[0, -1].argmax().item()], output.past_key_values
            tokens += unread
        return tokens

    return generate


def run(settings):
    if not is_installed("torch", "transformers"):
        return
    gpt2 = runpy.run_path(Path(__file__).parents[2] / "docs/examples/gpt2.py")
    config, weights, tokenizer = gpt2["load"](MODEL)
    prompt = tokenizer.encode(PROMPT).ids
    peer = with_torch(prompt)
    expected = peer()
    for backend in ("interpreter", "cpu"):
        model = gpt2["Model"](config, weights, backend, len(prompt) + COUNT)
        if list(model.generate(prompt, COUNT)) != expected:
            raise SystemExit(f"the tokens of {backend} differ")
    print(f"cpu, interpreter and transformers agree: {tokenizer.decode(expected)!r}")
    trials = {"own": timed(lambda: list(model.generate(prompt, COUNT))), "peer": timed(peer)}
    own, theirs = (COUNT / seconds for seconds in race(trials, 4 * settings.seconds).values())
    print(f"cpu: {own:.0f} tokens a second against {theirs:.0f}: {own / theirs:.2f} times as many")
