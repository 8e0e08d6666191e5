import runpy
import subprocess
import sys

import numpy as np
import pytest
import scipy.special

from support import ROOT

EXAMPLE = ROOT / "docs/examples/gpt2.py"
WIDTH, HEADS, LAYERS, WORDS = 16, 2, 2, 50
CONFIG = {
    "n_embd": WIDTH,
    "n_head": HEADS,
    "n_layer": LAYERS,
    "n_positions": 16,
    "vocab_size": WORDS,
    "layer_norm_epsilon": 1e-5,
}


def random_weights():
    layer = {
        "ln_1": [1],
        "attn.c_attn": [1, 3],
        "attn.c_proj": [1, 1],
        "ln_2": [1],
        "mlp.c_fc": [1, 4],
        "mlp.c_proj": [4, 1],
    }
    parts = {f"h.{i}.{name}": widths for i in range(LAYERS) for name, widths in layer.items()}
    shapes = {"wte.weight": (WORDS, WIDTH), "wpe.weight": (16, WIDTH)}
    for name, widths in {**parts, "ln_f": [1]}.items():
        dims = WIDTH * np.array(widths)
        shapes[f"{name}.weight"], shapes[f"{name}.bias"] = dims, dims[-1:]
    generator = np.random.default_rng(0)
    return {
        name: generator.standard_normal(dims, "f4") * (0.1 if "bias" in name else 0.6)
        for name, dims in shapes.items()
    }


def next_token(weights, tokens):
    """GPT-2 in NumPy, with no cache."""

    def layer(x, name):
        if "ln_" in name:
            x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
            return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    count = len(tokens)
    x = (weights["wte.weight"][tokens] + weights["wpe.weight"][:count]).astype("f8")
    for h in (f"h.{i}" for i in range(LAYERS)):
        q, k, v = (
            layer(layer(x, f"{h}.ln_1"), f"{h}.attn.c_attn")
            .reshape(count, 3, HEADS, -1)
            .transpose(1, 2, 0, 3)
        )
        scores = np.where(np.tri(count), q @ k.mT / np.sqrt(WIDTH / HEADS), -np.inf)
        mixed = (scipy.special.softmax(scores, -1) @ v).transpose(1, 0, 2).reshape(count, WIDTH)
        x = x + layer(mixed, f"{h}.attn.c_proj")
        u = layer(layer(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")
        x = x + layer(
            u * scipy.special.expit(np.sqrt(8 / np.pi) * (u + 0.044715 * u**3)), f"{h}.mlp.c_proj"
        )
    return int((weights["wte.weight"] @ layer(x[-1], "ln_f")).argmax())


def test_a_tiny_model_gives_the_tokens_of_numpy(backend):
    weights, tokens = random_weights(), [3, 41, 7]
    model = runpy.run_path(EXAMPLE)["Model"](CONFIG, weights, backend.name, 16)
    generated = list(model.generate(tokens, 13))
    for _ in generated:
        tokens.append(next_token(weights, tokens))
    assert generated == tokens[3:]
    assert len(set(generated)) > 3


@pytest.mark.slow
def test_the_real_model_gives_the_text_of_transformers(backend):
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("distilbert/distilgpt2", "config.json")
    except OSError as error:
        pytest.skip(f"the model hub is out of reach: {error}")
    command = [sys.executable, EXAMPLE, "The meaning of life is", "--backend", backend.name]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    # The benchmark "generating" gets this from transformers itself.
    assert done.stdout == f"The meaning of life is{' to be understood as a whole, and' * 4}\n"
