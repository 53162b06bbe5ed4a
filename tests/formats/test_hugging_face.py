"""`transformers_weights.jsonl` holds configs, each with the linear weights of the model that
transformers 5.27.1 built from it on the meta device. `record_transformers_weights.py` writes it.
"""

import io
import json
import re
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmwise import InputError, read_shapes
from gemmwise.formats.architectures import FAMILIES
from gemmwise.formats.shapes import report_shapes
from gemmwise.formats.source import Facts, Source

RECORDED = Path(__file__).with_name("transformers_weights.jsonl").read_text().splitlines()
MODELS = list(map(json.loads, RECORDED))
LLAMA_3_8B = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
MIXTURE = LLAMA_3_8B | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
FUSED = (
    r"(?<![a-z_])([qkv]_(proj|lin)|query|key|value)$",
    r"(?<![a-z_])(gate|up)_proj$",
)


def read(config, tokens=(16,), **options):
    return read_shapes(json.dumps(config), tokens=tokens, **options)


def weights_of(entries):
    return {each.name: (each.problem.n, each.problem.k, each.repeat) for each in entries}


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model["config"]["model_type"])
def test_the_gemms_are_the_weights_that_transformers_builds(model):
    outputs = Counter()
    for name, (*experts, n, k), layers, layout in model["weights"]:
        for pattern in FUSED:
            name = re.sub(pattern, pattern.replace("\\", ""), name)
        outputs[name, k, layers, layout, *experts] += n
    theirs = sorted((n, *others) for (_, *others), n in outputs.items())
    ours = sorted(
        (p.n, p.k, each.repeat, p.layout[:2], *([len(p.groups)] if p.groups else []))
        for each in read(model["config"]).entries
        for p in [each.problem]
    )
    assert ours == theirs


def test_every_known_architecture_was_recorded():
    assert {model["config"]["model_type"] for model in MODELS} >= FAMILIES.keys()


def test_the_record_has_dense_grouped_query_and_mixture_models():
    def kind(model):
        config = model["config"]
        if any(len(shape) == 3 for _, shape, *_ in model["weights"]):
            return "mixture"
        heads = config.get("num_attention_heads")
        return "dense" if config.get("num_key_value_heads", heads) == heads else "grouped-query"

    assert set(map(kind, MODELS)) == {"dense", "grouped-query", "mixture"}


@pytest.mark.parametrize("key", ["dtype", "torch_dtype"])
def test_the_configs_dtype_holds_unless_another_is_given(key):
    def precisions(config, **options):
        return {each.problem.precision for each in read(config, **options).entries}

    assert precisions(LLAMA_3_8B) == {"TST"}
    assert precisions(LLAMA_3_8B | {key: "float16"}) == {"HSH"}
    assert precisions({"text_config": LLAMA_3_8B, key: "float16"}) == {"HSH"}
    assert precisions(LLAMA_3_8B | {key: "float16"}, precision="fp8") == {"QQTST"}


def test_an_import_asks_for_a_dtype_that_is_not_stated():
    def imported(config):
        return report_shapes(
            Source(io.BytesIO(json.dumps(config).encode()), "shapes"), Facts(tokens=[8])
        )

    stated = LLAMA_3_8B | {"dtype": "float16"}
    assert str(imported(stated).shapes[0].problem) == "8x6144x4096 HSH TN"
    for config in (LLAMA_3_8B, stated | {"quantization_config": {"quant_method": "fp8"}}):
        with pytest.raises(InputError, match=r"^precision: "):
            imported(config)


@given(
    st.sampled_from([1, 2, 4, 8]), st.integers(1, 10_000), st.sampled_from([LLAMA_3_8B, MIXTURE])
)
def test_the_ranks_together_do_the_whole_models_work(ranks, tokens, config):
    def flops(ranks):
        entries = read(config, [tokens], tensor_parallel=ranks).entries
        return sum(each.repeat * each.problem.flops for each in entries if each.name != "router")

    assert ranks * flops(ranks) == flops(1)


def test_a_rank_has_its_share_of_each_layer():
    listed = read(LLAMA_3_8B, (1, 512), tensor_parallel=4, precision="fp8")
    assert listed.kind == "model"
    assert [(e.tokens, e.problem.m) for e in listed.entries] == [(1, 1)] * 5 + [(512, 512)] * 5
    assert {each.problem.precision for each in listed.entries} == {"QQTST"}
    assert weights_of(listed.entries) == {
        "qkv_proj": (1536, 4096, 32),
        "o_proj": (4096, 1024, 32),
        "gate_up_proj": (7168, 4096, 32),
        "down_proj": (4096, 3584, 32),
        "lm_head": (32064, 4096, 1),
    }


def test_what_is_copied_or_padded_is_noted():
    listed = read(LLAMA_3_8B | {"vocab_size": 50257}, tensor_parallel=16)
    weights = weights_of(listed.entries)
    assert (weights["qkv_proj"][0], weights["lm_head"][0]) == ((2 + 1 + 1) * 128, 3200)
    assert "padded from 50,257 to 51,200" in listed.notes[-1]
    assert any("KV heads" in note for note in listed.notes)


def test_a_default_is_noted():
    config = MIXTURE.copy()
    del config["num_key_value_heads"]
    assert read(config).notes[-1].endswith("default: num_key_value_heads 8.")


def test_tokens_are_spread_evenly_over_the_experts():
    entries = read(MIXTURE, (1, 10), tensor_parallel=2).entries
    down = [each.problem for each in entries if each.name == "experts.down_proj"]
    assert [(p.m, p.k, p.groups) for p in down] == [
        (2, 7168, (1, 1, 0, 0, 0, 0, 0, 0)),
        (20, 7168, (3, 3, 3, 3, 2, 2, 2, 2)),
    ]


def test_a_classifier_has_no_lm_head():
    classifier = LLAMA_3_8B | {"architectures": ["LlamaForSequenceClassification"]}
    assert "lm_head" not in weights_of(read(classifier).entries)


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        (LLAMA_3_8B, {"tokens": None}, "^tokens: is missing"),
        (LLAMA_3_8B, {"tokens": [0]}, "^tokens: got 0"),
        (LLAMA_3_8B, {"tensor_parallel": 3}, "^tensor_parallel: .* num_attention_heads of 32"),
        (LLAMA_3_8B | {"model_type": "mamba"}, {}, "^model_type: got 'mamba'"),
        ({"hidden_size": 64}, {}, "^model_type: is missing"),
        ({"text_config": MIXTURE | {"hidden_size": "big"}}, {}, r"^text_config\.hidden_size: got"),
        ({"model_type": "gpt2", "n_layer": 2}, {}, "^n_embd: is missing"),
        (MIXTURE | {"num_experts_per_tok": 9}, {}, "^num_experts_per_tok: got 9"),
        (MIXTURE | {"num_hidden_layers": 10**9}, {}, "^num_hidden_layers: got"),
    ],
)
def test_nothing_is_guessed(config, options, message):
    with pytest.raises(InputError, match=message):
        read(config, **options)
