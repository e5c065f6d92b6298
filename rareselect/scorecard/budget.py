"""The clock that backs up the limits on work."""

import time


class Deadline:
    """A deadline that remembers whether it ever cut work short."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds
        self.exceeded = False

    def seconds_left(self) -> float:
        """Return the time to the deadline, or 0 after it."""
        return max(0.0, self._end - time.monotonic())

    def out_of_time(self) -> bool:
        """Return whether the caller must stop now."""
        self.exceeded = self.exceeded or not self.seconds_left()
        return self.exceeded
