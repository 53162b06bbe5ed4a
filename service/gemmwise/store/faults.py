"""The failures of a database that last until someone mends them, so that no retry will help."""

import sqlite3
from enum import Enum

from gemmwise.types.errors import UnavailableError


class Fault(Enum):
    """What is wrong, and the fix. Neither names the database, so a client may be told both."""

    FULL = "its disk is full", "free some space there"
    UNWRITABLE = (
        "it cannot be written",
        "check that its disk is not read-only, failing or over a quota, and who may write there",
    )
    READ_ONLY = "it takes no writes", "connect to a primary that is not set to read-only"
    FORBIDDEN = "its user lacks a privilege", "let that user create, read and change its tables"
    FAILING = "its disk is failing", "check the disk and the system's log"
    DAMAGED = "it is damaged", "restore a backup, and then restart any server that uses it"
    UNRECOGNISED = "it is another kind of file, or damaged", "check the path, or restore a backup"

    def __init__(self, cause: str, fix: str) -> None:
        self.cause = cause
        self.fix = fix


class DatabaseFaultError(UnavailableError):
    def __init__(self, database: str, fault: Fault, reported: str) -> None:
        super().__init__(database, fault, reported)
        self.database = database
        self.fault = fault
        self.reported = reported
        """In the words of the database itself."""

    def __str__(self) -> str:
        cause = f"{self.fault.cause} ({self.reported})"
        return f"the database {self.database} cannot be used: {cause}; {self.fault.fix}"


# An extended code is looked up before its primary one, which is its low byte.
_BY_SQLITE_CODE = {
    sqlite3.SQLITE_FULL: Fault.FULL,
    sqlite3.SQLITE_IOERR_SHMSIZE: Fault.FULL,
    sqlite3.SQLITE_READONLY: Fault.UNWRITABLE,
    sqlite3.SQLITE_CANTOPEN: Fault.UNWRITABLE,
    sqlite3.SQLITE_IOERR_WRITE: Fault.UNWRITABLE,
    sqlite3.SQLITE_IOERR_FSYNC: Fault.UNWRITABLE,
    sqlite3.SQLITE_IOERR: Fault.FAILING,
    sqlite3.SQLITE_CORRUPT: Fault.DAMAGED,
    sqlite3.SQLITE_NOTADB: Fault.UNRECOGNISED,
}
_BY_SQLSTATE = {
    "53100": Fault.FULL,
    "25006": Fault.READ_ONLY,
    "42501": Fault.FORBIDDEN,
    "58030": Fault.FAILING,
    "58P01": Fault.DAMAGED,  # One of its files is missing.
    "XX001": Fault.DAMAGED,
    "XX002": Fault.DAMAGED,
}


def fault_of(error: object) -> Fault | None:
    """Of either driver's error. None for what may pass by itself, such as a lock or an outage."""
    if code := getattr(error, "sqlite_errorcode", 0):
        return _BY_SQLITE_CODE.get(code) or _BY_SQLITE_CODE.get(code & 0xFF)
    return _BY_SQLSTATE.get(getattr(error, "sqlstate", ""))
