"""A child without torch, which is healthy but then waits for a compiler that hangs."""

import os

from toy_compiler import ToyPool

from gemmwise import Conditions
from gemmwise.hardware.custom import as_environment
from gemmwise.hardware.detection import interpreter_gpu
from gemmwise_kernels.processes.child import parent_pipe
from gemmwise_kernels.worker.protocol import CheckHealth, Device, Open, Step, Watch

GPU = interpreter_gpu()

with parent_pipe() as pipe, ToyPool(1, 600) as pool:
    while True:
        request = pipe.recv()
        if isinstance(request, Open):
            pipe.send(Device(GPU, Conditions(GPU.name, environment=as_environment(GPU))))
        elif isinstance(request, Watch | CheckHealth):
            pipe.send(None)
        else:
            pipe.send(Step("compiling"))
            pool.result(("hang in the assembler", os.environ["STUCK_FILE"]))
