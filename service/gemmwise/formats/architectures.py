"""What a Hugging Face `config.json` leaves unsaid: how each model type names and uses sizes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gemmwise.types.checks import MAX_SIZE, flag, nearest, shown, whole_number
from gemmwise.types.errors import InputError

_MAX_LAYERS = 10_000
_DTYPES = ("bfloat16", "float16", "float32", "float64")

Default = int | Callable[["ModelConfig"], int]


@dataclass(frozen=True)
class Family:
    """Sizes go by Llama's names, and those of experts by Qwen's and DeepSeek's."""

    gated: bool = True
    latent: bool = False
    spellings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Its own names for sizes, which are tried before the usual one."""
    defaults: Mapping[str, Default] = field(default_factory=dict)
    """What `transformers` takes for a size that the file leaves out. Any other is required."""
    fixed: Mapping[str, Default] = field(default_factory=dict)
    """What it takes whatever the file says."""
    is_sparse: Callable[["ModelConfig", int], bool] | None = None
    """Whether the layer with this index has experts."""
    dense_width: str = "intermediate_size"
    expert_width: str = "moe_intermediate_size"
    shared_width: str = "moe_intermediate_size"
    gates_shared_expert: bool = False
    transforms_before_head: bool = False
    inputs_first: tuple[str, ...] = ()
    """How the names start of the layers that keep their weight as [k, n], unlike nn.Linear."""


class ModelConfig:
    """The language model that a config describes. Errors name a field as the file does."""

    def __init__(self, document: Mapping[str, Any]) -> None:
        nested = document.get("text_config")
        self.is_part = isinstance(nested, dict) or "vision_config" in document
        self.is_quantized = bool(document.get("quantization_config"))
        self._fields: Mapping[str, Any] = nested if isinstance(nested, dict) else document
        self._document = document
        self._prefix = "text_config." if isinstance(nested, dict) else ""
        self.family = self._find_family()
        self.assumed: dict[str, int] = {}
        """The sizes that were left out, and so took a fixed default."""
        listed = document.get("architectures")
        self.architectures = list(map(str, listed)) if isinstance(listed, list) else []
        if self.flag("add_cross_attention") or self._fields.get("cross_attention_layers"):
            raise InputError("shapes", "describes a model with cross-attention; list its shapes")

    def spelling(self, name: str) -> str:
        return self._prefix + self._key(name)

    def size(self, name: str, low: int = 1, high: int = MAX_SIZE) -> int:
        key = self._key(name)
        value = self.family.fixed.get(name, self._fields.get(key))
        if value is None:
            # A null asks for the size that the others imply, and an absence for the class's own.
            implied = _IMPLIED.get(name)
            is_null = key in self._fields and implied is not None
            value = implied if is_null else self.family.defaults.get(name, implied)
            if isinstance(value, int) and value != implied:
                self.assumed[key] = value
        if value is None:
            raise InputError(self.spelling(name), "is missing from the config; add it")
        return whole_number(
            self.spelling(name), value(self) if callable(value) else value, low, high
        )

    def flag(self, name: str, default: bool = False) -> bool:
        value = self._fields.get(name)
        return default if value is None else flag(self._prefix + name, value)

    def dtype(self) -> str | None:
        places = (self._fields, self._document)
        stated = (place.get(key) for place in places for key in ("dtype", "torch_dtype"))
        return next((name for name in stated if name in _DTYPES), None)

    def indices(self, name: str) -> list[Any] | None:
        value = self._fields.get(name)
        if value is None or (isinstance(value, list) and len(value) <= _MAX_LAYERS):
            return value
        raise InputError(self._prefix + name, f"got {shown(value)}; give a list of layers")

    def sparse_layers(self) -> int:
        layers, is_sparse = self.size("num_hidden_layers", high=_MAX_LAYERS), self.family.is_sparse
        return sum(is_sparse(self, index) for index in range(layers)) if is_sparse else 0

    def _key(self, name: str) -> str:
        names = (*self.family.spellings.get(name, ()), name)
        return next((each for each in names if each in self._fields), names[0])

    def _find_family(self) -> Family:
        name, place = self._fields.get("model_type"), f"{self._prefix}model_type"
        if not isinstance(name, str):
            raise InputError(
                place, "is missing from the config; give the model's whole config.json"
            )
        if name not in FAMILIES:
            raise InputError(
                place,
                f"got {shown(name)}, whose layers Gemmwise does not know (it knows such as "
                f"{', '.join(nearest(name.lower(), FAMILIES))}); list the model's shapes instead",
            )
        return FAMILIES[name]


def _four_times_hidden(config: ModelConfig) -> int:
    return 4 * config.size("hidden_size")


def _multi_query_heads(config: ModelConfig) -> int:
    return 1 if config.flag("multi_query", True) else config.size("num_attention_heads")


def _falcon_heads(config: ModelConfig) -> int:
    if config.flag("new_decoder_architecture"):
        return config.size("num_kv_heads")
    return _multi_query_heads(config)


def _after_first_dense(config: ModelConfig, index: int) -> bool:
    is_due = index % config.size("moe_layer_freq") == 0
    return is_due and index >= config.size("first_k_dense_replace", low=0)


def _at_sparse_steps(config: ModelConfig, index: int) -> bool:
    is_due = (index + 1) % config.size("decoder_sparse_step") == 0
    return is_due and index not in (config.indices("mlp_only_layers") or ())


def _interleaved(config: ModelConfig, index: int) -> bool:
    if (listed := config.indices("moe_layers")) is not None:
        return index in listed
    return (index + 1) % config.size("interleave_moe_layer_step") == 0


_IMPLIED: dict[str, Default] = {
    "head_dim": lambda config: config.size("hidden_size") // config.size("num_attention_heads"),
    "num_key_value_heads": lambda config: config.size("num_attention_heads"),
    "num_kv_heads": lambda config: config.size("num_attention_heads"),
    "word_embed_proj_dim": lambda config: config.size("hidden_size"),
    "n_shared_experts": 0,
    "q_lora_rank": 0,
    "moe_layer_freq": 1,
    "decoder_sparse_step": 1,
    "interleave_moe_layer_step": 1,
}

_EXPERTS = {"num_experts": ("num_experts", "num_local_experts", "n_routed_experts")}
_GPT2_NAMES = {
    "hidden_size": ("n_embd", "n_embed"),
    "num_attention_heads": ("n_head",),
    "num_hidden_layers": ("n_layer",),
    "intermediate_size": ("n_inner",),
}
_GATED, _PLAIN = Family(), Family(gated=False)
_GPT2 = replace(_PLAIN, spellings=_GPT2_NAMES, defaults={"intermediate_size": _four_times_hidden})
_BERT = replace(_PLAIN, transforms_before_head=True)
_MIXTURE = Family(spellings=_EXPERTS, is_sparse=lambda *_: True, expert_width="intermediate_size")
_QWEN_MIXTURE = Family(spellings=_EXPERTS, is_sparse=_at_sparse_steps)
_DEEPSEEK = Family(latent=True, spellings=_EXPERTS, is_sparse=_after_first_dense)


def _with(family: Family = _GATED, **defaults: Default) -> Family:
    return replace(family, defaults={**family.defaults, **defaults})


FAMILIES = {
    # The configs of LLaVA and Gemma 3 leave out whatever is the text model's default.
    "llama": _with(
        hidden_size=4096,
        intermediate_size=11008,
        num_hidden_layers=32,
        num_attention_heads=32,
        vocab_size=32000,
    ),
    "gemma3_text": _with(
        num_attention_heads=8, num_key_value_heads=4, head_dim=256, vocab_size=262208
    ),
    "gemma": _with(num_key_value_heads=16, head_dim=256),
    "gemma2": _with(num_key_value_heads=4, head_dim=256),
    "mistral": _with(num_key_value_heads=8),
    "qwen2": _with(num_key_value_heads=32),
    "qwen3": _with(num_key_value_heads=32, head_dim=128),
    "smollm3": _with(num_key_value_heads=4),
    **dict.fromkeys(("cohere", "granite", "olmo2", "phi3"), _GATED),
    **dict.fromkeys(("gpt_neox", "phi"), _PLAIN),
    "starcoder2": _with(_PLAIN, num_key_value_heads=2),
    "opt": replace(_PLAIN, spellings={"intermediate_size": ("ffn_dim",)}),
    "gpt2": replace(_GPT2, inputs_first=("qkv_proj", "o_proj", "up_proj", "down_proj")),
    "gptj": _GPT2,
    "gpt_bigcode": replace(_GPT2, fixed={"num_key_value_heads": _multi_query_heads}),
    "bloom": replace(_GPT2, fixed={"intermediate_size": _four_times_hidden}),
    "falcon": replace(
        _GPT2,
        spellings=_GPT2_NAMES | {"intermediate_size": ("ffn_hidden_size",)},
        fixed={"num_key_value_heads": _falcon_heads},
    ),
    **dict.fromkeys(("bert", "roberta", "xlm-roberta"), _BERT),
    "distilbert": replace(
        _BERT,
        spellings={
            "hidden_size": ("dim",),
            "num_attention_heads": ("n_heads",),
            "num_hidden_layers": ("n_layers",),
            "intermediate_size": ("hidden_dim",),
        },
    ),
    "mixtral": _with(_MIXTURE, num_key_value_heads=8),
    "olmoe": _MIXTURE,
    "gpt_oss": replace(
        _with(_MIXTURE, num_key_value_heads=8, head_dim=64), inputs_first=("experts.",)
    ),
    "llama4_text": replace(
        _with(_MIXTURE, num_key_value_heads=8, head_dim=128),
        fixed={"n_shared_experts": 1},
        is_sparse=_interleaved,
        dense_width="intermediate_size_mlp",
        shared_width="intermediate_size",
        inputs_first=("experts.",),
    ),
    "qwen2_moe": replace(
        _with(_QWEN_MIXTURE, num_key_value_heads=16),
        fixed={"n_shared_experts": 1},
        shared_width="shared_expert_intermediate_size",
        gates_shared_expert=True,
    ),
    "qwen3_moe": _with(_QWEN_MIXTURE, num_key_value_heads=4),
    "glm4_moe": _with(replace(_DEEPSEEK, latent=False), num_key_value_heads=8, n_shared_experts=1),
    "deepseek_v2": _with(_DEEPSEEK, n_shared_experts=2, q_lora_rank=1536),
    "deepseek_v3": _with(_DEEPSEEK, n_shared_experts=1, q_lora_rank=1536),
}
