"""Runs the `served` command in a process that is forked from one with everything imported.

Starting Python is most of what a command costs, and the default tests run several hundred.
"""

import gc
import multiprocessing
import os
import subprocess
import sys
import time

_PRELOADED = (
    *("served.cli", "served.daemon", "served.cli.render", "served.cli.doctor", "served.analysis.analyser"),
    *("served.reports.batch_manifest", "gguf", "jinja2", "scipy.special", "uvloop", __name__),
)
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(list(_PRELOADED))


def _main(arguments, environment, directory, stdout, stderr):
    from served.cli import main

    gc.freeze()  # or each collection would copy the pages of all that was imported
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    os.chdir(directory)
    for number, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    sys.argv = ["served", *arguments]
    main()


class Forked:
    """What the tests use of `subprocess.Popen`. Its output is appended to files."""

    def __init__(self, arguments, environment, stdout, stderr):
        given = [*map(str, arguments)], dict(environment), os.getcwd(), stdout, stderr
        self._process = _context.Process(target=_main, args=given)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("served", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()
