"""A compile process: answers each case with a result or an error, until its pipe closes."""

import os
import pkgutil
from multiprocessing.connection import Connection

from gemmwise_kernels.processes.child import parent_pipe
from gemmwise_kernels.processes.compile_pool import CannotCompileError
from gemmwise_kernels.processes.reasons import reason_for


def serve(pipe: Connection) -> None:
    # The process that feeds the GPU must never wait for a core, not even during the imports.
    os.nice(10)
    build = pkgutil.resolve_name(pipe.recv())
    pipe.send("ready")
    while True:
        case = pipe.recv()
        try:
            answer = "built", build(*case)
        except CannotCompileError as error:
            answer = "unable", str(error)
        except OSError as error:  # Such as a full disk, which is no fault of the config.
            answer = "unable", reason_for("cannot compile on this machine", error)
        except Exception as error:  # Compilers raise many types, and each is a result here.
            answer = "failed", reason_for("compile error", error)
        pipe.send(answer)


if __name__ == "__main__":
    with parent_pipe() as connection:
        serve(connection)
