"""The log, and making clients' text safe to print."""

import logging
import os
import re
import sys

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SYSLOG_LEVELS = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4}


def printable(text: str) -> str:
    """Spells out the characters that a terminal would act on."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class _Formatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__()
        stream = os.fstat(sys.stderr.fileno())
        self._journal = os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"

    def format(self, record: logging.LogRecord) -> str:
        lines = printable(super().format(record)).split("\n")
        if self._journal:  # it adds the time itself, and takes the level from this prefix
            return "\n".join(f"<{_SYSLOG_LEVELS.get(record.levelno, 6)}>{line}" for line in lines)
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {level}" + "\n    ".join(lines)


def start(level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("served").setLevel(level)
