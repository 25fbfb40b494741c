"""The GPUs that this process was given, as by Ray, for its commands to use."""

import os
from pathlib import Path

VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ONEAPI_DEVICE_SELECTOR")
_DEVICES = ("nvidia*", "kfd", "dri")


def devices() -> list[str]:
    """What a sandbox must open. As outside one, only the variable picks among the GPUs."""
    if not any(map(os.environ.get, VARIABLES)):
        return []
    return [str(path) for pattern in _DEVICES for path in Path("/dev").glob(pattern)]
