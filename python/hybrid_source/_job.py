"""A job from a file or from a dict."""

import json
import numbers
import os
from collections.abc import Mapping
from datetime import date, timedelta
from typing import Any, TypeAlias

from ._native import JobText
from .errors import ConfigError, Gap

Job: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
"""The path of a job file, or its keys as a dict."""

_MOST_NESTING = 32


def job_text(job: Job) -> JobText:
    if isinstance(job, Mapping):
        return JobText(json.dumps(_plain(job, ())), os.getcwd(), None)
    if not isinstance(job, str | os.PathLike):
        raise TypeError(f"a job is a path or a dict, not {type(job).__name__}")
    # A message shows the path, so a job's own text, with its secrets, must not pass for one.
    if isinstance(job, str) and ("\n" in job or job.lstrip().startswith("{")) and not os.path.exists(job):
        raise ConfigError("the job was given as text; save it as a job file, and give that file's path")
    return JobText.load(job)


def _plain(value: object, keys: tuple[str, ...]) -> object:
    """A value is never shown in a message, since it may be a secret."""
    if len(keys) > _MOST_NESTING:
        raise ConfigError(f"{keys[0]} is nested more than {_MOST_NESTING} deep")
    match value:
        case str() | bool() | float():
            return value
        case numbers.Integral() if abs(int(value)) < 2**63:
            return int(value)
        case numbers.Integral():
            raise ConfigError(f"{'.'.join(keys)} is too large a number")
        case Mapping():
            return {str(key): _plain(item, (*keys, str(key))) for key, item in value.items() if item is not None}
        case list() | tuple():
            return [_plain(item, (*keys, str(number))) for number, item in enumerate(value, 1)]
        case os.PathLike():
            # A path is text, with no variables in it.
            return os.fsdecode(value).replace("${", "$${")
        case date():
            return value.isoformat()
        case timedelta():
            return f"{value // timedelta(microseconds=1)}us"
        case Gap():
            return str(value)
        case _ if keys[:2] == ("value", "fields"):
            raise ConfigError(f'{".".join(keys)} must name its type in a string, such as "int64" or "string"')
    raise ConfigError(f"{'.'.join(keys)} is a {type(value).__name__}, which a job cannot hold")
