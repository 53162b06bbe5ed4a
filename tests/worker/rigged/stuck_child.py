"""A child without torch, which is healthy but then waits for a compiler that hangs."""

import os

from toy_compiler import ToyPool

from gemmwise import Conditions, Timing
from gemmwise.hardware.custom import as_environment
from gemmwise.hardware.detection import interpreter_gpu
from gemmwise_kernels.processes.child import parent_pipe
from gemmwise_kernels.worker.isolation import KNOWN_GOOD
from gemmwise_kernels.worker.protocol import Device, Open, Step, Watch

GPU = interpreter_gpu()

with parent_pipe() as pipe, ToyPool(1, 600) as pool:
    while True:
        request = pipe.recv()
        if isinstance(request, Open):
            pipe.send(Device(GPU, Conditions(GPU.name, environment=as_environment(GPU))))
        elif isinstance(request, Watch):
            pipe.send(None)
        elif request.task == KNOWN_GOOD:
            pipe.send([Timing(KNOWN_GOOD.problem, KNOWN_GOOD.configs[0], 1.0)])
        else:
            pipe.send(Step("compiling"))
            pool.result(("hang in the assembler", os.environ["STUCK_FILE"]))
