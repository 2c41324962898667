"""`hybrid verify` and `hybrid groups` as functions."""

import json
from collections.abc import Iterable
from typing import Any, Literal, TypedDict

from . import _native
from ._job import Job, job_text
from ._run import Transform, checked_transform
from .errors import Error


class VerifiedPartition(TypedDict):
    """One of the source's partitions."""

    topic: str
    partition: int | None
    status: Literal["same", "different"]
    records: int
    sink_records: int
    first: int | None
    last: int | None
    behind: int
    compacted: int
    expired: int
    ordered: bool


class Difference(TypedDict):
    """A record that the two sides do not have alike."""

    kind: Literal["changed", "missing", "extra", "order"]
    parts: list[str]
    topic: str | None
    partition: int | None
    offset: int | None
    target_topic: str | None
    target_partition: int | None
    target_offset: int | None
    message: str


class VerifyReport(TypedDict):
    """What `hybrid verify --json` prints."""

    ok: bool
    job: str
    time: str
    checkpoint: int
    records: int
    partitions: list[VerifiedPartition]
    differences: list[Difference]
    notes: list[str]
    error: dict[str, str | None] | None


class CommitPlan(TypedDict):
    """One commit in the source, and what it becomes."""

    topic: str
    partition: int
    offset: int
    target_topic: str
    target_partition: int
    target_offset: int | None
    target_commit: int | None
    status: Literal["exact", "in_place", "further", "inexact", "unknown", "not_copied"]
    reason: str | None


class GroupPlan(TypedDict):
    """One consumer group."""

    group: str
    status: Literal["ready", "moved", "refused"]
    error: dict[str, str | None] | None
    commits: list[CommitPlan]


class GroupsReport(TypedDict):
    """What `hybrid groups --json` prints."""

    ok: bool
    groups: list[GroupPlan]
    error: dict[str, str | None] | None


def verify(job: Job, *, transform: Transform | None = None) -> VerifyReport:
    """Compares the sink with history and the log, up to the job's last commit. It writes nothing.

    Where they differ it raises `HandoffError`, whose `report` has the differences.
    """
    report: VerifyReport = _report(*_native.verify(job_text(job), checked_transform(transform)))
    return report


def groups(
    job: Job, names: str | Iterable[str] | None = None, *, apply: bool = False, inexact: bool = False
) -> GroupsReport:
    """Finds where each consumer group would go on in the sink, and with `apply` puts it there.

    With no `names` it takes all groups that have commits in the job's topics. If one cannot be moved, it raises
    `HandoffError`, whose `report` has the plan of each; the others are moved all the same.
    """
    listed = [names] if isinstance(names, str) else list(names or ())
    if names is not None and not listed:
        return {"ok": True, "groups": [], "error": None}
    report: GroupsReport = _report(*_native.groups(job_text(job), listed, apply, inexact))
    return report


def _report(text: str, error: Error | None) -> Any:
    report = json.loads(text)
    if error is not None:
        error.report = report
        raise error
    return report
