"""The AUTOTUNE blocks that `torch.compile` prints under max-autotune, as timings."""

import functools
import math
import re
from collections.abc import Iterator, Mapping

from gemmwise._fields import shown
from gemmwise.config import Config
from gemmwise.errors import InputError
from gemmwise.formats.inductor_log import lines
from gemmwise.formats.inductor_log.blocks import MIXED, Block, Choice, blocks
from gemmwise.formats.inductor_log.problems import problem_of
from gemmwise.formats.source import Facts, Finding, Found, Note, Source
from gemmwise.formats.triton_knobs import to_config
from gemmwise.problem import Problem
from gemmwise.records import Skipped
from gemmwise.timing import Conditions, Timing

# Not a wrong result, so it counts for no other problem: a timeout also gives inf.
FAILURE = "Inductor could not time it, and logged inf"
CUBLAS_CHOICES = ("mm", "addmm", "bias_addmm", "bmm", "baddbmm", "_int_mm", "_scaled_mm")
_TEMPLATES = {
    "mm": "tiled",
    "bmm": "tiled",
    "scaled_mm": "tiled",
    "scaled_mm_bias": "tiled",
    "mm_persistent_tma": "persistent",
    "scaled_mm_device_tma": "persistent",
    "scaled_mm_device_tma_epilogue_scaling": "persistent",
}
_KNOBS = ("BLOCK_M", "BLOCK_N", "BLOCK_K", "GROUP_M", "num_stages", "num_warps")
# Any of these, unless it is off, makes another kernel of the template.
_VARIANTS = (
    "num_consumer_groups", "num_buffers_warp_spec", "WARP_SPECIALIZE", "EPILOGUE_SUBTILE",
    "tma_store", "matrix_instr_nonkdim", "waves_per_eu",
)  # fmt: skip
_PARAMETER = re.compile(r"(?:^|,)(\w+)=(True|False|[0-9]+|[^,]*)")
_ONLY_THE_FASTEST = Note(
    "Some blocks show only their fastest choices, from which a refit cannot learn what is slow. "
    "Set TORCHINDUCTOR_AUTOTUNE_NUM_CHOICES_DISPLAYED=all to log every one."
)


def holds_a_block(source: Source) -> bool:
    tail = ""
    for chunk in source.chunks():
        # Zeros are left where UTF-16 was appended to another encoding, as PowerShell does.
        text = tail + chunk.replace("\0", "")
        if "AUTOTUNE" in text and re.search(r"AUTOTUNE\s(\w+\(|bench)", text):
            return True
        tail = text[-64:]
    return False


def read(source: Source, facts: Facts) -> Iterator[Finding]:
    facts.require("gpu")
    # Both of Inductor's benchmarkers clear L2 before each run.
    conditions = Conditions(str(facts.gpu), "inductor", "inductor", "cold")
    for block in blocks(lines.records(source.chunks(keep_returns=True))):
        if isinstance(block, Skipped):
            yield block
        else:
            yield from _findings(block, conditions, facts)
    if source.cut_short:
        yield Note("The gzip file ends early, so its last block may lack some choices.")


def _findings(block: Block, conditions: Conditions, facts: Facts) -> Iterator[Finding]:
    if block.is_mixed or not block.choices:
        reason = MIXED if block.is_mixed else "no choices follow it"
        yield Skipped(block.line, reason, len(block.choices))
        return
    shared: dict[str, str] = {}
    for choice in block.choices:
        shared |= _parameters(choice.parameters)
    try:
        problem, notes = problem_of(block, shared, facts)
    except InputError as error:
        yield Skipped(block.line, str(error), len(block.choices))
        return
    yield from map(Note, notes)
    if (block.tried or 0) > len(block.choices):
        yield _ONLY_THE_FASTEST
    has_fused_bias, doubt = False, _doubt_of_failures(block, notes)
    for choice in block.choices:
        try:
            if has_fused_bias and choice.name == "addmm":
                raise InputError("choice", "addmm is the slower of two ways to call cuBLAS")
            if doubt and choice.ms == math.inf:
                raise InputError("time", f"is inf, but {doubt}, so the config may be sound")
            yield Found(choice.line, conditions, _timing(problem, choice))
        except InputError as error:
            yield Skipped(choice.line, str(error), 1)
        has_fused_bias |= choice.name == "bias_addmm"


def _doubt_of_failures(block: Block, assumptions: list[str]) -> str | None:
    """A failure drops its config from the problem's rankings, so it must be the config's own."""
    failed = [choice.name for choice in block.choices if choice.ms == math.inf]
    if len(failed) == len(block.choices) or any(name in CUBLAS_CHOICES for name in failed):
        return "cuBLAS or every choice failed too, as on a full GPU"
    return "the log does not show the exact problem" if assumptions else None


def _timing(problem: Problem, choice: Choice) -> Timing:
    if not choice.ms > 0:
        raise InputError("time", f"is {choice.ms} ms, so nothing was measured")
    # The number that ends a name only counts the choices made so far.
    config = _config(choice.name.rstrip("0123456789").removesuffix("_"), choice.parameters)
    if choice.ms == math.inf:
        return Timing(problem, config, failure=FAILURE)
    return Timing(problem, config, round(choice.ms / 1000, 15))


@functools.lru_cache(maxsize=8192)
def _parameters(text: str) -> Mapping[str, str]:
    return dict(_PARAMETER.findall(text))


@functools.lru_cache(maxsize=8192)
def _config(name: str, text: str) -> Config | None:
    if name in CUBLAS_CHOICES:
        return None
    if split := re.fullmatch(r"decompose_k_mm_([0-9]{1,9})_split", name):
        # cuBLAS picks the real tile, so the backend has one nominal config for each split.
        return Config("decompose_k", 64, 64, 64, stages=4, warps=4, split_k=int(split[1]))
    if not name.startswith("triton_") or not (kernel := _TEMPLATES.get(name[len("triton_") :])):
        raise InputError("choice", f"the inductor backend has no kernel like {shown(name)}")
    parameters = _parameters(text)
    if not parameters:
        raise InputError("choice", "shows no config; PyTorch logged none until early 2024")
    for variant in _VARIANTS:
        if parameters.get(variant, "0") not in ("0", "False"):
            raise InputError("choice", f"uses {variant}, which the inductor backend does not have")
    for knob in _KNOBS:
        if not re.fullmatch("[0-9]{1,9}", parameters.get(knob, "")):
            raise InputError("choice", f"has no {knob}; perhaps the line was cut off")
    return to_config({knob: int(parameters[knob]) for knob in _KNOBS}, kernel=kernel)
