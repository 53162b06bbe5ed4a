"""A list of `triton.Config`s, as Python source."""

from collections.abc import Iterable, Mapping
from operator import attrgetter

from gemmwise.formats.triton_knobs import LAUNCH_OPTIONS, from_config
from gemmwise.types.config import Config


def configs_source(
    configs: Iterable[Config], names: Mapping[str, str], comments: Iterable[str]
) -> str:
    """In order of their tiles, so that a change in the ranking moves no line.

    A swizzle whose name is empty is left out, for a kernel that has none.
    """
    named = {field: name for field, name in names.items() if name or field != "swizzle"}
    calls: dict[str, None] = {}
    order = attrgetter("tile_m", "tile_n", "tile_k", "warps", "stages", "key")
    for config in sorted(configs, key=order):
        fields = from_config(config, named)
        if named != names:
            del fields["GROUP_M"]
        knobs = (f'"{name}": {n}' for name, n in fields.items() if name not in LAUNCH_OPTIONS)
        launch = (f"{name}={n}" for name, n in fields.items() if name in LAUNCH_OPTIONS)
        calls[f"    triton.Config({{{', '.join(knobs)}}}, {', '.join(launch)}),"] = None
    heading = [f"# {line}" for comment in comments for line in comment.splitlines()]
    return "\n".join([*heading, "", "import triton", "", "CONFIGS = [", *calls, "]", ""])
