"""Runs the tdreduce program as a shell would."""

import json
import os
import shlex
import subprocess

import numpy as np
import pytest


class Cli:
    """Arguments are split as by a shell, and files are relative to the test's own folder.

    While `address` is None, a command that names no server computes in its own process.
    """

    def __init__(self, binary, address, folder):
        self.binary, self.address, self.folder = binary, address, folder

    def run(self, arguments, stdin=b"", env=None, limit=None, **options):
        """`limit` is an option of prlimit, such as --nofile=64.

        Setting it in a `preexec_fn` instead would run grpcio's fork handlers in the child.
        """
        words = shlex.split(arguments)
        if self.address is None and not {"-s", "--server"} & set(words):
            words.insert(0, "--local")
        server = {} if self.address is None else {"TDREDUCE_SERVER": self.address}
        return subprocess.run(
            [*(["prlimit", limit] if limit else []), self.binary, *words],
            input=stdin,
            capture_output=True,
            cwd=self.folder,
            env={**os.environ, **server, **(env or {})},
            timeout=60,
            **options,
        )

    def text(self, arguments, says="", **options):
        """The output of a success. Standard error is empty, or one line that begins with `says`."""
        done = self.run(arguments, **options)
        lines = done.stderr.decode().splitlines()
        assert done.returncode == 0, lines
        assert [line.startswith(says) for line in lines] == ([True] if says else []), lines
        return done.stdout.decode()

    def json(self, arguments, **options):
        return json.loads(self.text(f"{arguments} --json", **options))

    def arrays(self, arguments, **inputs):
        """Saves each of `inputs` as NAME.npy, and gives the results by their names."""
        self.save(**inputs)
        self.text(f"{arguments} -o out.npz")
        return dict(np.load(self.folder / "out.npz"))

    def save(self, **arrays):
        for name, array in arrays.items():
            np.save(self.folder / f"{name}.npy", array)

    def error(self, code, arguments, **options):
        """The message of a command that must exit with `code` and print no output."""
        done = self.run(arguments, **options)
        assert (done.returncode, done.stdout) == (code, b""), done.stderr
        return done.stderr.decode()


@pytest.fixture
def cli(build_dir, tmp_path):
    return Cli(build_dir / "bin" / "tdreduce", None, tmp_path)


@pytest.fixture
def small_messages(cli, small_server):
    """Points `cli` at the server whose messages hold 1 MiB."""
    cli.address = small_server.address


def _assert_close(actual, expected):
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        for key in expected:
            _assert_close(actual[key], expected[key])
    else:
        assert np.shape(actual) == np.shape(expected)
        np.testing.assert_allclose(actual, expected, rtol=1e-12)


@pytest.fixture
def assert_close():
    """Compares printed JSON with nested dicts of arrays: key order, shapes and values."""
    return _assert_close
