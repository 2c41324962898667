"""A script's own state, as a checkpoint holds it."""

import json


def encode(state: object) -> tuple[bool, bytes]:
    """Whether it is JSON, and the bytes. It refuses what would come back as something else."""
    if isinstance(state, bytes | bytearray | memoryview):
        return False, bytes(state)
    advice = "give bytes, or None, booleans, numbers, strings, lists, and dicts whose keys are strings"
    try:
        text = json.dumps(state, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"the state cannot be stored: {error}; {advice}") from None
    if json.loads(text) != state:
        raise TypeError(f"the state would not come back as it is, as a tuple or a number as a key does not; {advice}")
    return True, text.encode()


def decode(is_json: bool, stored: bytes) -> object:
    return json.loads(stored) if is_json else stored
