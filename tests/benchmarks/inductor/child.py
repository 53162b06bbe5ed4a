"""A contestant in a fresh process, with empty caches."""

import contextlib
import os
import tempfile
import traceback
from multiprocessing.connection import Connection
from typing import Any, Self

from gemmwise.types.errors import GemmwiseError
from gemmwise.types.problem import Problem

_LIMIT_S = 900


class Child:
    def __init__(self, context: Any, problem: Problem | None, arm: str) -> None:
        # Here, so that the process starts with none of the model loaded.
        from gemmwise.backends.inductor.operation import operation

        gemm = (problem, operation(problem)) if problem else None
        self._arm = arm
        self._caches = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._pipe, theirs = context.Pipe()
        arguments = theirs, self._caches.name, gemm, arm
        self._process = context.Process(target=_serve, args=arguments)
        self._process.start()
        theirs.close()
        self._pipe.send(("environment", ()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._process.join()
        self._caches.cleanup()

    def stop(self) -> None:
        self._process.kill()

    def await_start(self) -> None:
        """A failure to start comes again with the next question."""
        with contextlib.suppress(GemmwiseError):
            self._answer()

    def ask(self, method: str, *arguments: object) -> Any:
        with contextlib.suppress(ConnectionError):
            self._pipe.send((method, arguments))
        return self._answer()

    def _answer(self) -> Any:
        try:
            if not self._pipe.poll(_LIMIT_S):
                self.stop()
                raise GemmwiseError(f"{self._arm} gave no answer in {_LIMIT_S} s")
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise GemmwiseError(f"the process of {self._arm} died") from None
        if isinstance(answer, GemmwiseError):
            raise answer
        return answer


def _serve(pipe: Connection, caches: str, gemm: tuple[Problem, str] | None, arm: str) -> None:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{caches}/inductor"
    os.environ["TRITON_CACHE_DIR"] = f"{caches}/triton"
    contestant = None
    while True:
        method, arguments = pipe.recv()
        try:
            from tests.benchmarks.inductor.contestant import Contestant

            contestant = contestant or Contestant(gemm, arm)
            pipe.send(getattr(contestant, method)(*arguments))
        except GemmwiseError as error:
            pipe.send(GemmwiseError(str(error)))
        except Exception:
            pipe.send(GemmwiseError(f"{arm} failed: {traceback.format_exc()}"))
