import ctypes
import shutil
import subprocess

import pytest

from jitney_runtime.engine.activity import CpuActivity, GpuActivity
from jitney_runtime.engine.limits import cpu_quota
from jitney_runtime.engine.nvml import open_utilization

# The driver's three calls, with the signatures of nvml.h. Utilization is "not supported" (3) on a MIG slice.
NVML = r"""
#include <string.h>
static unsigned whole = 40, sliced;
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByUUID(const char *uuid, unsigned **device) {
    *device = !strcmp(uuid, "GPU-whole") ? &whole : !strcmp(uuid, "GPU-sliced") ? &sliced : 0;
    return *device ? 0 : 6;
}
int nvmlDeviceGetUtilizationRates(unsigned *device, struct { unsigned gpu, memory; } *rates) {
    rates->gpu = *device, rates->memory = 99;
    return device == &sliced ? 3 : 0;
}
"""


def test_a_cpu_works_for_its_time_during_batches_spread_over_its_threads():
    readings = iter([0, 10, 12, 15, 40, 41])
    activity = CpuActivity(lambda: next(readings))
    for overlapping in (2, 1):
        activity.resume()
        for _ in range(overlapping):
            activity.ran(100)
    assert activity.seconds == pytest.approx((5 + 1) / cpu_quota())


def test_a_gpu_works_for_its_utilization_or_for_whole_batches_when_that_cannot_be_read():
    shares, times = iter([0.25, None]), iter([0, 8, 16])
    activity = GpuActivity(lambda: next(shares), lambda: next(times))
    for seconds in (7, 5):
        activity.ran(seconds)
        activity.poll()
    assert activity.seconds == 0.25 * 8 + 5


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_utilization_is_read_through_nvmls_c_interface_or_not_at_all(tmp_path, monkeypatch):
    library, load = tmp_path / "nvml.so", ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name: load(str(library)))
    assert open_utilization("whole") is None
    subprocess.run(
        ["cc", "-w", "-shared", "-fPIC", "-xc", "-", "-o", library], input=NVML.encode(), check=True
    )
    assert open_utilization("whole")() == 0.4
    assert open_utilization("sliced") is None
    assert open_utilization("unknown") is None
