"""Running statistics, for the policies."""

from collections import deque


class Moments:
    """The mean, and the sum of squared deviations from it, of the latest `window` values. With 0, of all."""

    def __init__(self, window: int = 0) -> None:
        self._recent: deque[float] = deque(maxlen=window)
        self.count = 0
        self.mean = self.squares = 0.0

    def _take(self, value: float) -> None:
        self.count += 1
        gap = value - self.mean
        self.mean += gap / self.count
        self.squares += gap * (value - self.mean)

    def add(self, value: float) -> None:
        if not self._recent.maxlen:
            self._take(value)
            return
        self._recent.append(value)
        self.count, self.mean, self.squares = 0, 0.0, 0.0
        for kept in self._recent:
            self._take(kept)
