"""A line on the terminal that shows how far a diagnosis is."""

import shutil
import sys
import time

_WIDTH = 20
_SECONDS_BETWEEN = 0.1


class Progress:
    """It shows nothing unless standard error is a terminal."""

    def __init__(self) -> None:
        self._is_shown = sys.stderr.isatty()
        self._last = 0.0

    def show(self, share: float, text: str) -> None:
        """`share` is of the step that `text` names."""
        if not self._is_shown or time.monotonic() < self._last + _SECONDS_BETWEEN:
            return
        self._last = time.monotonic()
        line = f"[{'#' * round(_WIDTH * min(share, 1)):{_WIDTH}}] {text}"
        print(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr)
        sys.stderr.flush()

    def clear(self) -> None:
        """Leaves the line empty."""
        if self._last:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
