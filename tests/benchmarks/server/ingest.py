"""How fast a server takes in recorded timings."""

import random
import time
from contextlib import closing
from dataclasses import dataclass

from gemmwise.client import Client
from gemmwise.requests.timings import write_timings
from gemmwise.types.errors import GemmwiseError
from gemmwise.types.serialization import to_json, to_text
from gemmwise.types.timing import TimingBatch
from tests.benchmarks.support.server_process import LeanClient


@dataclass(frozen=True)
class Delivery:
    """Requests that are encoded before the clock starts."""

    label: str
    timings: int
    bodies: tuple[bytes, ...]


def delivery(recorded: TimingBatch, size: int, *, shuffled: bool) -> Delivery:
    timings = list(recorded.timings)
    if shuffled:
        random.Random(0).shuffle(timings)
    conditions = to_json(recorded.conditions)
    bodies = (
        to_text(conditions | {"timings": write_timings(timings[start : start + size])}).encode()
        for start in range(0, len(timings), size)
    )
    label = f"batches of {size:,}, {'shuffled' if shuffled else 'in recorded order'}"
    return Delivery(label, len(timings), tuple(bodies))


def measure_ingest(url: str, sent: Delivery) -> float:
    """Timings a second, from the first byte to the last acknowledgement, one request at a time."""
    with Client(url, token="") as client, closing(LeanClient(url)) as sender:
        before = client.timings(limit=0).total
        start = time.perf_counter()
        for number, body in enumerate(sent.bodies):
            sender.post("/v1/timings", body, {"Idempotency-Key": f"{sent.label} {number}"})
        seconds = time.perf_counter() - start
        if (stored := client.timings(limit=0).total - before) != sent.timings:
            raise GemmwiseError(f"{sent.timings:,} timings were sent, but {stored:,} are stored")
    return sent.timings / seconds
