"""Real Python processes that start quickly, because they are forked with their libraries loaded."""

import multiprocessing
import os
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

# Importing these takes most of a short command's time. None starts a pool of threads on import.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        *("pytest", "polars", "pyarrow.parquet", "pyarrow.compute", "pandas", "fsspec", "sqlglot"),
        *("scipy.special", "scipy.linalg", "scipy.sparse", "scipy.optimize", "distributed"),
        *("pydantic.main", "typer", "rich.live", "jinja2", "filelock", "s3fs"),
        *("rareselect.cli", "rareselect.api", "rareselect.pipeline"),
    ]
)
_START = """
import os, runpy, sys
os.environ.clear()
os.environ.update(environment)
os.dup2(stdin.fileno(), 0)
sys.stdin = open(0)
for number, path in outputs.items():
    os.dup2(os.open(path, os.O_WRONLY), number)
first, *sys.argv = arguments
if first == "-c":
    exec(sys.argv[0], {"__name__": "__main__"})
elif first == "-m":
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
else:
    sys.argv.insert(0, first)
    runpy.run_path(first, run_name="__main__")
"""


class Python:
    """As much of `subprocess.Popen` as the tests use. The output goes to files in `folder`."""

    def __init__(self, arguments, folder):
        self.stdout, self.stderr = Path(folder, "stdout"), Path(folder, "stderr")
        self.stdout.touch()
        self.stderr.touch()
        stdin, self._stdin = _FORKS.Pipe(duplex=False)
        given = {"arguments": list(map(str, arguments)), "environment": dict(os.environ)}
        given |= {"stdin": stdin, "outputs": {1: self.stdout, 2: self.stderr}}
        self._process = _FORKS.Process(target=exec, args=(_START, given))
        with stdin:
            self._process.start()
        self.pid = self._process.pid
        self.kill, self.terminate = self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)

    def communicate(self, timeout=None):
        self._stdin.close()
        assert self.wait(timeout) is not None
        return self.stdout.read_text(), self.stderr.read_text()


@contextmanager
def python(*arguments):
    """Start what `python` would with these arguments. The process does not outlive the block."""
    with TemporaryDirectory(prefix="rareselect-process-") as folder:
        process = Python(arguments, folder)
        try:
            yield process
        finally:
            process.kill()
            process.communicate()
