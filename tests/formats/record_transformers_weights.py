"""Builds each config of `transformers_weights.jsonl` on the meta device, and records its weights.

It needs torch and transformers, and downloads nothing. To add a model, add a line with its config.
"""

import copy
import json
import re
from collections import Counter
from pathlib import Path

import torch
import transformers
from transformers.models.auto import modeling_auto
from transformers.pytorch_utils import Conv1D

RECORDED = Path(__file__).with_name("transformers_weights.jsonl")
NOT_THE_LANGUAGE_MODEL = re.compile(r"vision|multi_modal")
BEFORE_THE_LAYER = re.compile(r"^.*?\.\d+\.")


def build(fields):
    config = transformers.AutoConfig.for_model(**copy.deepcopy(fields))
    if "text_config" in fields:
        kind = transformers.AutoModelForImageTextToText
    elif config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        kind = transformers.AutoModelForMaskedLM
    else:
        kind = transformers.AutoModelForCausalLM
    with torch.device("meta"):
        return kind.from_config(config)


def weights(model):
    """[name, [experts?, outputs, inputs], layers, the layout of its product] for each."""
    layers = Counter()
    for path, module in model.named_modules():
        if isinstance(module, torch.nn.Embedding) or NOT_THE_LANGUAGE_MODEL.search(path):
            continue
        for name, weight in module.named_parameters(recurse=False):
            if weight.dim() < 2 or "bias" in name:
                continue
            *experts, n, k = weight.shape
            inputs_first = isinstance(module, Conv1D) or (experts and keeps_inputs_first(module))
            shape = (*experts, k, n) if inputs_first else (*experts, n, k)
            name = BEFORE_THE_LAYER.sub("", f"{path}.{name}").removesuffix(".weight")
            layers[name, shape, "TT" if inputs_first else "TN"] += 1
    return [[name, shape, count, layout] for (name, shape, layout), count in layers.items()]


def keeps_inputs_first(experts):
    """Gate and up have twice as many outputs as down has inputs, which tells the axes apart."""
    return experts.gate_up_proj.shape[2] == 2 * experts.down_proj.shape[1]


if __name__ == "__main__":
    configs = [json.loads(line)["config"] for line in RECORDED.read_text().splitlines()]
    lines = [json.dumps({"config": each, "weights": weights(build(each))}) for each in configs]
    RECORDED.write_text("\n".join(lines) + "\n")
    print(f"Recorded {len(lines)} models with transformers {transformers.__version__}")
