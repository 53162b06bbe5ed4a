"""The child process in which a server refits."""

import json
import os
import sys
from contextlib import closing

from gemmwise._wire import to_json
from gemmwise.advisor.refit import refit
from gemmwise.advisor.revisions import Subject
from gemmwise.backends import find_backend
from gemmwise.gpus import find_gpu
from gemmwise.store import Store


def main() -> None:
    """Read the order from standard input, where a password stays unseen; print the report."""
    if sys.platform != "win32":
        os.nice(10)  # Requests come first.
    order = json.load(sys.stdin)
    with closing(Store(order["database"])) as store:
        report = refit(store, Subject(find_gpu(order["gpu"]), find_backend(order["backend"])))
    print(json.dumps(to_json(report)))


if __name__ == "__main__":
    main()
