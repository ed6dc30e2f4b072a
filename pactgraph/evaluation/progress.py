"""A progress bar on standard error. In a log file it is a line now and then."""

import sys
import time

_WIDTH = 24
_LOG_SECONDS = 10


class Progress:
    def __init__(self, total: int, resumed: int, *, shown: bool) -> None:
        self.total, self.resumed, self.shown = total, resumed, shown
        self.ended = self.failed = 0
        self._started = self._drawn = time.monotonic()
        self._live = sys.stderr.isatty()
        self._draw()

    def advance(self, *, failed: bool) -> None:
        self.ended += 1
        self.failed += failed
        if self._live or self.resumed + self.ended == self.total or time.monotonic() - self._drawn >= _LOG_SECONDS:
            self._draw()

    def close(self) -> None:
        if self.shown and self._live:
            print(file=sys.stderr)

    def _draw(self) -> None:
        done, self._drawn = self.resumed + self.ended, time.monotonic()
        parts = [f"[{'#' * (_WIDTH * done // self.total):<{_WIDTH}}] {done:,}/{self.total:,} runs"]
        parts += [f"{self.resumed:,} from before"] if self.resumed else []
        parts += [f"{self.failed:,} failed"] if self.failed else []
        if self.ended and done < self.total:
            seconds = (self._drawn - self._started) / self.ended * (self.total - done)
            parts.append(f"{seconds / 60:,.0f} min left" if seconds > 90 else f"{seconds:.0f} s left")
        if self.shown:
            # The cursor waits at the start of the line, where a notice overwrites the bar instead of joining it.
            print(", ".join(parts), end="\x1b[K\r" if self._live else "\n", file=sys.stderr, flush=True)
