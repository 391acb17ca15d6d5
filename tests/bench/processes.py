"""The servers and the load client, each a child process that ends with its `with` block."""

import subprocess
import sys
from pathlib import Path

import measure

from tdreduce._transport.remote.schema import method_path

_WIRE_ENDS = "tests/bench/tdreduce_wire_ends"


class _Child:
    def __init__(self, *command):
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.__exit__(*exception)

    def _read_words(self):
        if not (words := self._process.stdout.readline().split()):
            raise ChildProcessError(f"{self._process.args[0]} has ended")
        return words


class Server(_Child):
    """tdreduce ("ours"), the "sink" or the "python" server, on a free loopback port."""

    def __init__(self, name, args, our_flags=()):
        flags = ["--listen=127.0.0.1:0", "--metrics_listen=", "--device=cpu", "--log_level=warning"]
        flags += [f"--threads={args.threads}", *our_flags]
        commands = {
            "ours": [args.build / "bin/tdreduce-server", *flags],
            "sink": [args.build / _WIRE_ENDS, "sink"],
            "python": [
                sys.executable,
                Path(__file__).with_name("python_server.py"),
                str(args.threads),
            ],
        }
        super().__init__(*commands[name])
        self.address = self._read_words()[-1].decode()

    def peak_bytes(self):
        return measure.resident_bytes("VmHWM", self._process.pid)


class Load(_Child):
    """A C++ client that holds one request: a unary one, or the messages of a stream."""

    def __init__(self, messages, args):
        super().__init__(args.build / _WIRE_ENDS, "load")
        self.request_bytes = sum(map(len, messages))
        self._method = method_path("Reduce" if len(messages) == 1 else "ReduceStream")
        self._process.stdin.write(b"%d\n" % len(messages))
        for message in messages:
            self._process.stdin.writelines([b"%d\n" % len(message), message])

    def call(self, server, times=1, pause_microseconds=0):
        """Makes the calls one after another, and returns the seconds and the reply of each."""
        order = f"{server.address} {self._method} {times} {pause_microseconds}\n"
        self._process.stdin.write(order.encode())
        self._process.stdin.flush()
        outcomes = []
        for _ in range(times):
            seconds, size = self._read_words()
            outcomes.append((float(seconds), self._process.stdout.read(int(size))))
        return outcomes
