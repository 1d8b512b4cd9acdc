"""A stand-in for pynvml: one card, whose speed and draw follow its power limit."""

import time
from types import SimpleNamespace


class FakeNvml:
    NVMLError = type("NVMLError", (Exception,), {})

    def __init__(self, *, busy=80, may_set=True, has_counter=True):
        self.limit, self.busy, self.may_set, self.has_counter = 250_000, busy, may_set, has_counter
        self.limits_set = []
        self._millijoules, self._since = 0.0, time.monotonic()
        constant = {
            "nvmlInit": None,
            "nvmlDeviceGetCount": 1,
            "nvmlDeviceGetHandleByIndex": "card",
            "nvmlDeviceGetHandleByUUID": "card",
            "nvmlDeviceGetUUID": "GPU-1",
            "nvmlDeviceGetName": "Fake T4",
            "nvmlSystemGetDriverVersion": "580.1",
            "nvmlDeviceGetMemoryInfo": SimpleNamespace(used=2**30),
            "nvmlDeviceGetPowerManagementLimitConstraints": (200_000, 250_000),
        }
        for name, value in constant.items():
            setattr(self, name, lambda *_, value=value: value)

    def nvmlDeviceGetUtilizationRates(self, _):
        return SimpleNamespace(gpu=self.busy)

    def nvmlDeviceGetPowerUsage(self, _):
        return self.limit

    nvmlDeviceGetPowerManagementLimit = nvmlDeviceGetPowerUsage

    def nvmlDeviceGetTotalEnergyConsumption(self, _):
        if not self.has_counter:
            raise self.NVMLError("Not Supported")
        now = time.monotonic()
        self._millijoules, self._since = self._millijoules + self.limit * (now - self._since), now
        return self._millijoules

    def nvmlDeviceSetPowerManagementLimit(self, _, milliwatts):
        if not self.may_set:
            raise self.NVMLError("Insufficient Permissions")
        self.limit = milliwatts
        self.limits_set.append(milliwatts // 1000)
