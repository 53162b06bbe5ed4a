"""The child process in which a refit runs."""

import json
import os
import signal
import sys
from contextlib import closing

from gemmwise.engine.catalog import Catalog
from gemmwise.engine.refit import Order, refit
from gemmwise.store import Store
from gemmwise.types.serialization import to_json


def main() -> None:
    """Read the order from standard input, where a password stays unseen; print the report."""
    # Ctrl-C reaches this process too. Its parent ends it, and leaves the timings due for a refit.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        os.nice(10)  # Requests come first.
    order = json.load(sys.stdin)
    with closing(Store(order["database"])) as store:
        subject = Catalog(store).subject(order["gpu"], order["backend"])
        report = refit(store, Order(subject, *order["terms"]), order["owner"])
    print(json.dumps(to_json(report)))
