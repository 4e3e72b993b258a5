"""systemd's notify protocol. It does nothing where served was not started by systemd."""

import contextlib
import os
import socket


def notify(**fields: object) -> None:
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    message = "\n".join(f"{name}={' '.join(str(value).split())}" for name, value in fields.items())
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, contextlib.suppress(OSError):
        channel.sendto(message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


def heartbeat_seconds() -> float:
    return min(2.0, int(os.environ.get("WATCHDOG_USEC", "6000000")) / 3e6)
