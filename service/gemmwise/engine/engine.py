"""Everything that the server and the command line do with a store."""

from typing import Self

from gemmwise.engine.calibrating import Calibrating
from gemmwise.engine.catalog import Catalog
from gemmwise.engine.demand import Demand
from gemmwise.engine.denylist import Denylist
from gemmwise.engine.dispatching import Dispatching
from gemmwise.engine.intake import Intake
from gemmwise.engine.planning import Planning
from gemmwise.engine.queries import Asking
from gemmwise.engine.revisions import Revisions
from gemmwise.engine.tokens import Keyring
from gemmwise.store import Store
from gemmwise.types.errors import UnavailableError
from gemmwise.types.jobs import DEFAULT_LEASE_S


class Engine:
    """Opens a database, and joins the parts that work on it. Threads may share one."""

    def __init__(
        self,
        database: str | None = None,
        *,
        lease_s: float = DEFAULT_LEASE_S,
        explore: bool = False,
        create: bool = True,
    ) -> None:
        """With `explore`, idle workers measure the problems that `demand` has been told of."""
        self.store = Store(database, create=create)
        self.tokens = Keyring(self.store)
        self.catalog = Catalog(self.store)
        self._revisions = Revisions(self.store)
        self._denylist = Denylist(self.store)
        parts = self.store, self.catalog, self._revisions, self._denylist
        self.asking = Asking(*parts)
        self.intake = Intake(*parts)
        self.calibrating = Calibrating(*parts)
        self.demand = Demand() if explore else None
        self.planning = Planning(self.store, self.catalog, self.asking, self.demand)
        self.dispatching = Dispatching(
            self.store, self.catalog, self.intake, self.planning, lease_s
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.calibrating.close()
        self.store.close()

    def refresh(self) -> None:
        """Catch up with what other processes have defined, promoted, rolled back or found wrong."""
        self.catalog.refresh()
        self._revisions.refresh()
        self._denylist.refresh()

    def tend(self, refit_after_s: float | None) -> None:
        """What a server does every second or so. Any number of them may."""
        try:
            self.refresh()
            self.dispatching.tend()
            self.store.refit_turns.recover()
            if refit_after_s is not None:
                self.calibrating.refit_if_due(refit_after_s)
        except UnavailableError:
            self.dispatching.note_outage()
            raise
