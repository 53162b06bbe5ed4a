"""Timings, calibrations, custom definitions and jobs in SQL. No other package holds any."""

from gemmwise.store.calibrations import Calibrations, StoredCalibration
from gemmwise.store.database import Database
from gemmwise.store.definitions import Definitions
from gemmwise.store.jobs import Jobs
from gemmwise.store.leases import Leases
from gemmwise.store.refits import PendingRefits, RefitTurns
from gemmwise.store.retractions import Retractions
from gemmwise.store.samples import Samples
from gemmwise.store.schema import Horizon, Target
from gemmwise.store.timings import Timings
from gemmwise.store.tokens import Token, Tokens
from gemmwise.store.workers import Workers
from gemmwise.store.wrong_results import WrongResults

__all__ = ["Horizon", "Store", "StoredCalibration", "Target", "Token"]


class Store:
    """Opens a database, by default the file in the user's data folder, and migrates it."""

    def __init__(self, url: Database | str | None = None, *, create: bool = True) -> None:
        """A `Database` is taken as it is."""
        self.database = url if isinstance(url, Database) else Database(url, create=create)
        self.timings = Timings(self.database)
        self.calibrations = Calibrations(self.database)
        self.samples = Samples(self.database)
        self.pending = PendingRefits(self.database)
        self.definitions = Definitions(self.database)
        self.refit_turns = RefitTurns(self.database)
        self.retractions = Retractions(self.database)
        self.wrong_results = WrongResults(self.database)
        self.jobs = Jobs(self.database)
        self.leases = Leases(self.database)
        self.workers = Workers(self.database)
        self.tokens = Tokens(self.database)

    def close(self) -> None:
        self.database.close()
