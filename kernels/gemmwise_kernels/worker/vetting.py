"""A lease as tasks. The server is not trusted to know what is safe to run."""

from typing import NamedTuple

from gemmwise.backends import find_backend
from gemmwise.backends.base import require_kernel
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.jobs import Lease
from gemmwise.types.problem import Problem
from gemmwise_kernels.worker.executor import Device, Task


class Vetted(NamedTuple):
    tasks: list[Task]
    refusals: dict[Problem, str]


def vet(lease: Lease, device: Device) -> Vetted:
    backend = find_backend(device.conditions.backend)
    work: dict[Problem, dict[Config, None]] = {}
    for entry in lease.entries:
        work.setdefault(entry.problem, {})[entry.config] = None
    vetted = Vetted([], {})
    for problem, distinct in work.items():
        configs = list(distinct)
        try:
            backend.check_problem(problem, device.gpu)
            require_kernel(backend.missing_kernel(problem))
            illegal = backend.rejections(problem, device.gpu, configs)
        except InputError as error:
            vetted.refusals[problem] = f"this worker cannot run it: {error}"
            continue
        for index, reason in illegal.items():
            vetted.refusals[problem] = f"{configs[index]} is illegal on this worker: {reason}"
        if legal := tuple(config for index, config in enumerate(configs) if index not in illegal):
            vetted.tasks.append(Task(problem, legal))
    return vetted
