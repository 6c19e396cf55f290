"""Byte strings of any length over a stream socket, each behind its length."""

import socket
import struct

_LENGTH = struct.Struct("Q")
_CHUNK_BYTES = 1 << 30  # Linux moves under 2 GiB in one call.


class TooLong(Exception):
    pass


def send(channel: socket.socket, data: bytes) -> None:
    channel.sendall(_LENGTH.pack(len(data)), socket.MSG_NOSIGNAL)
    if data:
        channel.sendall(data, socket.MSG_NOSIGNAL)


def receive(channel: socket.socket, limit_bytes: int | None = None) -> bytes:
    (length,) = _LENGTH.unpack(_exactly(channel, _LENGTH.size))
    if limit_bytes is not None and length > limit_bytes:
        raise TooLong
    return _exactly(channel, length)


def set_patience(channel: socket.socket, seconds: float) -> None:
    """Unlike `settimeout`, leaves the socket blocking, so a long message arrives in one piece, uncopied."""
    interval = struct.pack("ll", int(min(seconds, 1 << 30)) + 1, 0)
    channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, interval)
    channel.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, interval)


def _exactly(channel: socket.socket, count: int) -> bytes:
    pieces = []
    while count:
        pieces.append(channel.recv(min(count, _CHUNK_BYTES), socket.MSG_WAITALL))
        if not pieces[-1]:
            raise ConnectionResetError("the other end closed")
        count -= len(pieces[-1])
    return b"".join(pieces)
