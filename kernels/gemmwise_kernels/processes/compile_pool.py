"""A pool of compile processes, which outlasts any that crash or hang. Needs no GPU."""

import abc
import os
import queue
import threading
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, Self, TypeVar

from gemmwise.types.errors import GemmwiseError
from gemmwise_kernels.processes.child import PIPE_CLOSED, ChildInterpreter

Case = TypeVar("Case")
Built = TypeVar("Built")

_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "TRITON_INTERPRET": "0",
    "OMP_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}


class CannotCompileError(GemmwiseError):
    """The fault is this machine's, not a config's."""


class Compilers(abc.ABC, Generic[Case, Built]):
    builder: str
    """The function that the processes run, as `module:name`."""

    def __init__(self, processes: int | None, limit_s: float) -> None:
        count = processes or len(os.sched_getaffinity(0))
        self._limit_s = limit_s
        self._compilers = [_Compiler(self.builder) for _ in range(count)]
        # The last one used goes first, so that a short list starts no more processes than it needs.
        self._idle: queue.LifoQueue[_Compiler] = queue.LifoQueue()
        for compiler in self._compilers:
            self._idle.put(compiler)
        self._threads = ThreadPoolExecutor(count)
        self._futures: dict[Case, Future[Built]] = {}

    @abc.abstractmethod
    def _arguments(self, case: Case) -> tuple[object, ...]: ...

    @abc.abstractmethod
    def _failure(self, reason: str) -> Built: ...

    def submit(self, cases: Iterable[Case]) -> None:
        for case in cases:
            if case not in self._futures:
                self._futures[case] = self._threads.submit(self._build, case)

    def result(self, case: Case) -> Built:
        self.submit([case])
        return self._futures[case].result()

    def take(self, case: Case) -> Built:
        """Wait for a result, which the pool then forgets."""
        self.submit([case])
        return self._futures.pop(case).result()

    def _build(self, case: Case) -> Built:
        compiler = self._idle.get()
        try:
            outcome, value = compiler.build(self._arguments(case), self._limit_s)
        finally:
            self._idle.put(compiler)
        if outcome == "unable":
            raise CannotCompileError(value)
        built: Built = value if outcome == "built" else self._failure(value)
        return built

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for compiler in self._compilers:
            compiler.close()
        self._threads.shutdown()


class _Compiler:
    """A process that is started on demand, and again after it is killed or crashes."""

    def __init__(self, builder: str) -> None:
        self._builder = builder
        self._process: ChildInterpreter | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def build(self, arguments: tuple[object, ...], limit_s: float) -> tuple[str, Any]:
        # The first death may have had another cause, even before this case came.
        for _ in range(2):
            pipe = (self._process or self._start()).pipe
            try:
                pipe.send(arguments)
                if pipe.poll(limit_s):
                    outcome, value = pipe.recv()
                    return outcome, value
            except PIPE_CLOSED:
                self._kill()
            else:
                self._kill()
                return "failed", f"compile error: took over {limit_s:g} s"
        return "failed", "compile error: the compiler crashed"

    def close(self) -> None:
        self._is_closed = True
        self._kill()

    def _start(self) -> ChildInterpreter:
        with self._lock:
            if self._is_closed:
                raise CannotCompileError("the compile pool is closed")
            process = self._process = ChildInterpreter(f"{__package__}.compiler", _ENVIRONMENT)
        try:
            process.pipe.send(self._builder)
            process.pipe.recv()
        except PIPE_CLOSED:
            self._kill()
            raise CannotCompileError("could not start a compiler; its error is above") from None
        return process

    def _kill(self) -> None:
        with self._lock:
            if self._process is not None:
                self._process.kill()
                self._process = None
