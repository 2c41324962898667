"""Read a topic's history from files, then carry on from live Kafka: no gap and no duplicate."""

import importlib
from typing import TYPE_CHECKING

from ._check import PartitionReport, Report, check
from ._job import Job
from ._migration import GroupsReport, VerifyReport, groups, verify
from ._native import __version__
from ._reader import Reader, read
from ._run import Summary, Transform, run
from ._run_async import run_async
from ._switch import OffsetRange, Split, Switch
from .errors import (
    CheckpointError,
    ConfigError,
    DataError,
    Error,
    FencedError,
    Gap,
    GapError,
    HandoffError,
    UnavailableError,
)

__all__ = [
    "CheckpointError",
    "ConfigError",
    "DataError",
    "Error",
    "FencedError",
    "Gap",
    "GapError",
    "GroupsReport",
    "HandoffError",
    "Job",
    "OffsetRange",
    "PartitionReport",
    "Reader",
    "Report",
    "Split",
    "Summary",
    "Switch",
    "Transform",
    "UnavailableError",
    "VerifyReport",
    "__version__",
    "check",
    "groups",
    "read",
    "run",
    "run_async",
    "verify",
]

if TYPE_CHECKING:
    from . import spark as spark
else:

    def __getattr__(name: str) -> object:
        # PySpark is optional, and slow to import.
        if name == "spark":
            return importlib.import_module(".spark", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
