"""The exceptions. Each has the text that the `hybrid` command would print."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


class Error(Exception):
    """The base of the others, and a failure of the environment: a permission, a missing topic, a changed file."""

    help: str | None = None
    """What to do about it. The message ends with this too."""
    report: Any = None
    """What `check`, `verify` or `groups` had found, or else `None`."""


class ConfigError(Error):
    """The job or an argument is wrong."""


class DataError(Error):
    """A record or a file is bad. The message says where."""


class UnavailableError(Error):
    """A broker or a store did not answer in time. Trying again is safe."""


class HandoffError(Error):
    """Going on would lose or repeat records, or the sink differs from the source."""


@dataclass(frozen=True)
class Gap:
    """The offsets from `first` to `last`, both included. `str` spells it as `handoff.accept` takes it."""

    topic: str
    partition: int
    first: int
    last: int

    def __str__(self) -> str:
        return f"{self.topic}/{self.partition}:{self.first}-{self.last}"


class GapError(HandoffError):
    """Some offsets are neither in the files nor in Kafka."""

    gaps: list[Gap]


class CheckpointError(Error):
    """The checkpoint is damaged, belongs to another job, or cannot be saved."""


class FencedError(Error):
    """Another run has taken over the checkpoint."""
