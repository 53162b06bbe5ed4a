"""The Python API over an engine in this process. The functions of `gemmwise` are these."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gemmwise.engine.shipped import Engine
from gemmwise.requests.api import Api
from gemmwise.requests.base import R, Request


@dataclass(frozen=True)
class InProcess(Api):
    engine: Engine

    def _send(self, request: Request[R]) -> R:
        return self.engine.answer(request.checked())


SHIPPED = InProcess(Engine())

if TYPE_CHECKING:
    accuracy = SHIPPED.accuracy
    cover_range = SHIPPED.cover_range
    discovery_set = SHIPPED.discovery_set
    estimate = SHIPPED.estimate
    find_paddings = SHIPPED.find_paddings
    list_accuracy = SHIPPED.list_accuracy
    moe_configs = SHIPPED.moe_configs
    moe_tables = SHIPPED.moe_tables
    pin_table = SHIPPED.pin_table
    plan = SHIPPED.plan
    rank = SHIPPED.rank
    rank_workload = SHIPPED.rank_workload
    read_shapes = SHIPPED.read_shapes
    review_moe_table = SHIPPED.review_moe_table
    sweep = SHIPPED.sweep
else:
    # Taking a method makes it, with its request.
    __getattr__ = functools.partial(getattr, SHIPPED)
