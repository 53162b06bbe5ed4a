"""One request for a lease, and the thread that then keeps it."""

import logging
import threading

from gemmwise.client.leases import LeaseClient
from gemmwise.types.errors import ConflictError, UnavailableError
from gemmwise.types.jobs import Lease
from gemmwise.types.timing import MAX_FAILURE_LENGTH, Conditions
from gemmwise_kernels.worker.waiting import Halt

_BEATS_PER_TERM = 4

log = logging.getLogger("gemmwise.worker")


class Claim(threading.Thread):
    """No method waits for the server, so a slow one delays neither the GPU nor an exit."""

    def __init__(
        self, client: LeaseClient, worker: str, conditions: Conditions, halt: Halt
    ) -> None:
        super().__init__(name="lease", daemon=True)
        self._client = client
        self._request = worker, conditions
        self._halt = halt
        self._ended = threading.Event()
        self._handing_back: tuple[str | None, bool] | None = None
        self.answered = threading.Event()
        self.lease: Lease | None = None
        self.outage: UnavailableError | None = None
        self.is_lost = False
        self.start()

    def end(self) -> None:
        """Its result is on the way."""
        self._ended.set()

    def hand_back(self, reason: str | None = None, *, crashed: bool = False) -> None:
        """Also what has yet to be granted. Does nothing after `end`."""
        if not self._ended.is_set():
            self._handing_back = reason and reason[:MAX_FAILURE_LENGTH], crashed
            self._ended.set()

    def run(self) -> None:
        try:
            self.lease = self._client.claim(*self._request)
            self.answered.set()
            if self.lease:
                self._keep(self.lease)
        except UnavailableError as error:
            self.outage = error
        except Exception as error:
            self._halt.set(error)
        finally:
            self.answered.set()

    def _keep(self, lease: Lease) -> None:
        pause_s = usual_s = lease.expires_in_s / _BEATS_PER_TERM
        try:
            while not self._ended.wait(pause_s):
                try:
                    self._client.heartbeat(lease.lease)
                    pause_s = usual_s
                except UnavailableError:
                    pause_s = usual_s / 2
            if self._handing_back:
                reason, crashed = self._handing_back
                self._client.release(lease.lease, reason, crashed=crashed)
        except ConflictError:
            self.is_lost = True
        except UnavailableError as error:
            log.warning("could not hand a lease back, so it will expire: %s", error)
