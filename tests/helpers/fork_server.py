"""Import some modules once, and then run each requested command in a fork of this process.

The arguments are the modules, joined by commas, and the words that the commands start with. Those
also give each fork the command line of the program that it runs. Requests come on stdin, which is
a socket. This may run under any environment's Python, so it needs only the standard library.
"""

import gc
import importlib
import json
import os
import runpy
import socket
import sys

MAX_REQUEST_BYTES = 2**20


def preload(modules, last_word):
    if last_word.endswith("boot.py"):
        runpy.run_path(last_word)["_load_package"]()
    for module in modules:
        importlib.import_module(module)
    gc.freeze()  # A collection in a fork would copy every page.


def fork_orphan():
    """Fork a session's leader that is not our child. Return its id here, and 0 in it."""
    reading, writing = os.pipe()
    middle = os.fork()
    if middle == 0:
        if os.fork() != 0:
            os._exit(0)
        os.setsid()
        os.write(writing, b"%d" % os.getpid())
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        if middle == 0:
            return 0
        os.waitpid(middle, 0)
        return int(pipe.read())


def answer_requests(connection):
    """Return only in a fork, with its request, once it has the request's standard streams."""
    connection.send(b"ready")
    while True:
        message, streams, _, _ = socket.recv_fds(connection, MAX_REQUEST_BYTES, 3)
        if not message:
            os._exit(0)
        pid = fork_orphan()
        for number, stream in enumerate(streams):
            if pid == 0:
                os.dup2(stream, number)
            os.close(stream)
        if pid == 0:
            return json.loads(message)
        connection.send(b"%d" % pid)


def run(request):
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["variables"])
    words = request["arguments"]
    if words[:2] == ["-P", "-m"]:
        sys.argv = words[2:]
        sys.modules.pop(words[2], None)  # It was only imported for what it imports.
        runpy.run_module(words[2], run_name="__main__", alter_sys=True)
    else:
        sys.argv = words
        runpy.run_path(words[0], run_name="__main__")


def main():
    preload(sys.argv[1].split(","), sys.argv[-1])
    with socket.socket(fileno=os.dup(0)) as connection:
        request = answer_requests(connection)
    run(request)


if __name__ == "__main__":
    main()
