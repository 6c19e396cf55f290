"""What the sandbox's tests run inside it."""

import os
import socket
import subprocess
import sys
import time

WARMED = []


def warm_up():
    WARMED.append(os.getpid())


def echo(request):
    return request


def run(source):
    names = {"os": os, "socket": socket, "subprocess": subprocess, "sys": sys, "time": time, "WARMED": WARMED}
    exec(source, names)
    return repr(names.get("reply")).encode()


def shout(descriptor):
    with socket.socket(fileno=descriptor) as channel:
        while words := channel.recv(100):
            channel.send(words.upper())
