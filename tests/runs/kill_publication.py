"""Publish in one copy of ROOT/start after another, killed one file operation later each time.

Usage: kill_publication.py ROOT links|copies. The copies are ROOT/0, ROOT/1 and so on, and the
last of them ran to its end.
"""

import errno
import os
import shutil
import signal
import sys
from itertools import count

from rareselect.runs.output import Layout, claim
from rareselect.runtime import store

LAYOUT = Layout(r"[a-d]", "seal", keeps_work=True)
OLD = {"a": b"old a", "b": b"old b", "c": b"old c", "seal": b"old seal"}
NEW = {"a": b"new a", "b": b"new b", "d": b"new d", "seal": b"new seal"}
_OPERATIONS = {"open", "os.link", "os.symlink", "os.rename", "os.remove", "os.mkdir", "os.rmdir"}


def stage(output, files):
    for name, content in files.items():
        store.write_bytes(f"{output.staged}/{name}", content)


def no_link(*_):
    raise OSError(errno.ENOTSUP, "This file system has no links")


def _publish(folder, survived):
    operations = count()

    def audit(event, _):
        if event in _OPERATIONS and next(operations) == survived:
            os.kill(os.getpid(), signal.SIGKILL)

    with claim(folder, LAYOUT) as output:
        stage(output, NEW)
        sys.addaudithook(audit)
        output.publish()


if __name__ == "__main__":
    root, method = sys.argv[1:]
    if method == "copies":
        os.link = os.symlink = no_link
    store.exists(root)  # loads the file system once, not in every child
    for survived in count():
        folder = shutil.copytree(f"{root}/start", f"{root}/{survived}")
        if os.fork() == 0:
            _publish(folder, survived)
            os._exit(0)
        if (status := os.waitstatus_to_exitcode(os.wait()[1])) != -signal.SIGKILL:
            sys.exit(status)
