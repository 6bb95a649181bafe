"""Reads a GPU's utilization from the driver's own library, which needs no package."""

import ctypes
import logging
from collections.abc import Callable

log = logging.getLogger(__name__)


def open_utilization(uuid: str) -> Callable[[], float | None] | None:
    """A reader of the share of recent time in which a kernel ran. None where the driver will not say."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        start, find = nvml.nvmlInit_v2, nvml.nvmlDeviceGetHandleByUUID
        rates = nvml.nvmlDeviceGetUtilizationRates
    except (OSError, AttributeError) as error:
        log.info("The GPU counts as working throughout every batch, since NVML did not load: %s", error)
        return None
    handle = ctypes.c_void_p()

    def read() -> float | None:
        percents = (ctypes.c_uint * 2)()  # kernels, memory
        return None if rates(handle, percents) else int(percents[0]) / 100

    # By UUID, since NVML's numbering ignores CUDA_VISIBLE_DEVICES. Its calls return 0 for success.
    if start() or find(f"GPU-{uuid}".encode(), ctypes.byref(handle)) or read() is None:
        log.info("The GPU counts as working throughout every batch, since NVML gives no utilization")
        return None
    return read
