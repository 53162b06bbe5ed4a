"""A layer of experts, and the answers about a serving engine's configs for it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gemmwise.types import checks
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.precision import Precision, parse_precision
from gemmwise.types.problem import MAX_GROUPS, Problem, given_scales
from gemmwise.types.quantisation import INT4_BLOCKS
from gemmwise.types.rankings import Basis, Rejection

BATCH_SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)
"""Those of both engines' tuners."""
MAX_BATCH_SIZES = 64
MAX_TABLE_ENTRIES = 256
SHORTLIST = 12
"""How many configs of each batch size are worth timing."""
MAX_TOKENS = 2**20
MAX_WIDTH = 2**20
MAX_SKEW = 4
ENGINE_KEYS = {
    "BLOCK_SIZE_M": "tile_m", "BLOCK_SIZE_N": "tile_n", "BLOCK_SIZE_K": "tile_k",
    "GROUP_SIZE_M": "swizzle", "num_warps": "warps", "num_stages": "stages",
}  # fmt: skip

# The engines' own words. Their int8 kernel scales its sums, and so writes 16 bits.
_PRECISIONS = {"fp8_w8a8": "fp8", "int8_w8a8": "BIT", "int8_w8a16": "TBTST", "w8a16": "TBTST"}

EngineConfig = dict[str, bool | int]
"""Under the engines' own keys."""
USE_TMA = "USE_TMA"
"""The one further key. An entry that sets it is a config of the kernel `tma`."""


@dataclass(frozen=True)
class MoeLayer:
    """A mixture of experts, as one GPU sees it. Construction checks every field."""

    experts: int
    top_k: int
    hidden: int
    intermediate: int
    precision: str = "TST"
    scaling: str | None = None
    scale_block: int | None = None
    zero_points: bool = False
    gated: bool = True
    expert_parallel: int = 1
    """How many GPUs hold `experts` each. Tokens choose among them all."""
    shared_experts: int = 0
    """Those among `experts` and `top_k` that every token takes."""

    def __post_init__(self) -> None:
        fields = vars(self)
        for name in ("experts", "top_k", "expert_parallel"):
            fields[name] = checks.whole_number(name, fields[name], high=MAX_GROUPS)
        for name in ("hidden", "intermediate"):
            fields[name] = checks.whole_number(name, fields[name], high=MAX_WIDTH)
        fields["gated"] = checks.flag("gated", self.gated)
        if self.top_k > (total := self.experts * self.expert_parallel):
            raise InputError("top_k", f"is {self.top_k}, but there are only {total} experts")
        fields["shared_experts"] = checks.whole_number(
            "shared_experts", self.shared_experts, 0, self.top_k - 1
        )
        if self.shared_experts and self.expert_parallel > 1:
            raise InputError("shared_experts", "cannot go with expert_parallel; omit it")

        spelled = _PRECISIONS.get(str(self.precision).strip().lower(), self.precision)
        types = parse_precision(spelled)
        types = parse_precision("BIT") if types.letters == "BII" else types
        example = Problem(1, 1, 1, precision=str(types), **given_scales(self))
        usual = "tensor" if types.is_fp8 else "row"
        needs_scales = types.b.bits == 8 and not types.has_block_scales
        fields.update(
            precision=example.precision,
            scaling=example.scaling or (usual if needs_scales else None),
            scale_block=example.scale_block,
            zero_points=example.zero_points,
        )

    @property
    def types(self) -> Precision:
        return parse_precision(self.precision)

    @property
    def cut_block(self) -> int | None:
        """Where the width splits the scale blocks: the smaller ones that the engines cut them into.

        Each gets a copy of its scale. If they would be too small, the engines refuse the model.
        """
        usual = self.scale_block or INT4_BLOCKS[-1]
        if not (self.scaling == "block" or self.types.is_weight_only):
            return None
        block = math.gcd(usual, self.intermediate, self.hidden)
        return block if self.intermediate % usual and block >= INT4_BLOCKS[0] else None

    def __str__(self) -> str:
        spellings = {letters: name for name, letters in _PRECISIONS.items()}
        words = spellings.get(self.precision, self.types.name), self.scaling
        shared = f" with {self.shared_experts} shared" * bool(self.shared_experts)
        sizes = f"{self.experts} experts{shared}, {self.hidden}x{self.intermediate}"
        return f"{sizes}, top {self.top_k}, {' '.join(filter(None, words))}"


LayerLike = MoeLayer | Mapping[str, Any]


def as_layer(value: Any) -> MoeLayer:
    if isinstance(value, MoeLayer):
        return value
    try:
        return MoeLayer(**checks.arguments_for(MoeLayer, value))
    except InputError as error:
        reason = error.reason.replace("moelayer", "layer")
        field = "layer" if error.field == "moelayer" else f"layer.{error.field}"
        raise InputError(field, reason) from None


@dataclass(frozen=True)
class Routing:
    """How often each expert is chosen. By default, all alike."""

    skew: float = 0.0
    """The expert of rank r is chosen in proportion to r to the power of minus this."""
    histogram: tuple[float, ...] | None = None
    """The load of each of this GPU's experts, in any unit."""

    def __post_init__(self) -> None:
        if not (_is_number(self.skew) and 0 <= self.skew <= MAX_SKEW):
            got = checks.shown(self.skew)
            raise InputError("skew", f"got {got}; give a number from 0 to {MAX_SKEW}")
        loads: object = self.histogram
        if loads is None:
            return
        if self.skew:
            raise InputError("skew", "cannot go with a histogram; give one of them")
        is_list = isinstance(loads, Sequence) and len(loads) <= MAX_GROUPS
        values = list(loads) if is_list and isinstance(loads, Sequence) else []
        if not (all(_is_number(each) and 0 <= each < 1e18 for each in values) and any(values)):
            raise InputError("histogram", "give each expert's load: 0 or more, and not all 0")
        vars(self)["histogram"] = tuple(values)


def _is_number(value: object) -> bool:
    return type(value) is int or (isinstance(value, float) and math.isfinite(value))


def engine_config(config: Config) -> EngineConfig:
    entry = {key: getattr(config, field) for key, field in ENGINE_KEYS.items()}
    return entry | {USE_TMA: True} if config.kernel == "tma" else entry


def read_engine_config(value: Any) -> Config:
    """As the engines do: with Triton's own warps and stages, unless others are given."""
    if not isinstance(value, Mapping):
        raise InputError(
            "config", f"got {checks.shown(value)}; give an object of BLOCK_SIZE_M etc."
        )
    given = {name: each for name, each in value.items() if name != USE_TMA}
    if "BLOCK_SIZE_M" in given:
        given = {"num_warps": 4, "num_stages": 3} | given
    config = Config.from_dict(given)
    return replace(config, kernel="tma") if value.get(USE_TMA) else config


@dataclass(frozen=True)
class MoeConfig:
    config: EngineConfig
    runtime_s: float
    """Of both GEMMs. The sort, the activation and the sum between them are left out."""
    runtime_range_s: tuple[float, float]
    """A 90% interval."""
    basis: Basis
    """The weaker of the two GEMMs' bases."""
    down_config: EngineConfig | None = None
    """For the second GEMM, where it has a config of its own."""
    index: int | None = None
    """The config's place among the caller's candidates, if it came from there."""

    @property
    def configs(self) -> tuple[EngineConfig, EngineConfig]:
        """Of the first GEMM and of the second."""
        return self.config, self.down_config or self.config


@dataclass(frozen=True)
class MoeAnswer:
    layer: MoeLayer
    gpu: str
    engine: str
    revision: str
    notes: tuple[str, ...]
    """What the times rest on, and what else to know, for people. The wording may change."""
    warning: str | None
    """Why the engine would not use this kernel as it comes, and how to make it."""


@dataclass(frozen=True)
class MoeRanking(MoeAnswer):
    tokens: int
    configs: tuple[MoeConfig, ...]
    default: MoeConfig
    """What the engine runs without a table."""
    rejected: tuple[Rejection, ...] = ()


@dataclass(frozen=True)
class MoeBatch:
    tokens: int
    chosen: MoeConfig
    default: MoeConfig
    gain: float
    """The default's time over the chosen config's."""
    keeps_default: bool
    """True where no config is clearly faster."""


@dataclass(frozen=True)
class MoeTables(MoeAnswer):
    files: dict[str, dict[str, EngineConfig]]
    """By path within the folder that `variable` names."""
    variable: str
    batches: tuple[MoeBatch, ...]
    gain: float
    """The geometric mean over the batches."""


@dataclass(frozen=True)
class ReviewedEntry:
    tokens: int
    best: MoeConfig
    given: MoeConfig | None = None
    """Absent if there is a `fault`."""
    efficiency: float | None = None
    """The best time over the entry's."""
    changes: EngineConfig | None = None
    """The keys to set. Absent where nothing is clearly faster."""
    down_changes: EngineConfig | None = None
    fault: str | None = None


@dataclass(frozen=True)
class MoeReview(MoeAnswer):
    entries: tuple[ReviewedEntry, ...]
    efficiency: float | None
    """The geometric mean over the entries without a fault."""
