"""Several hosts on one Linux machine: network namespaces on a bridge, with no route elsewhere."""

import os
import queue
import subprocess
import threading
import time
from contextlib import ExitStack

NAMES = ("client", "scheduler", "worker1", "worker2", "store")
# These addresses are private, and exist only on our bridge.
ADDRESSES = {name: f"10.77.0.{number}" for number, name in enumerate(NAMES, 1)}
# `ip netns exec` gives each process its own mounts, so no other process sees this one.
_PRIVATELY = 'mount -t tmpfs private "$0" && cd "$0" && exec "$@"'


class Hosts(ExitStack):
    """On exit, this kills the processes that it started and deletes the namespaces that it made.

    Each process works in an empty folder of its own, which is mounted over `private`. Whatever
    it prints is appended to its host's file in `logs`.
    """

    def __init__(self, private, logs, environment, deadline):
        super().__init__()
        self._private, self._logs, self._deadline = private, logs, deadline
        self._environment = environment | {"HOME": str(private), "TMPDIR": str(private)}
        self._lines = queue.Queue()

    def connect(self):
        """Make the hosts. The bridge has its own namespace, apart from the machine's network."""
        switch = self._add("switch")
        _ip(switch, "link add bridge type bridge", "link set bridge up")
        for name, address in ADDRESSES.items():
            host = self._add(name)
            _ip(switch, f"link add {name} type veth peer name eth0 netns {host}")
            _ip(switch, f"link set {name} master bridge up")
            _ip(host, f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up")
            routes = _ip(host, "-4 route show").splitlines()
            assert [route.split()[0] for route in routes] == ["10.77.0.0/24"], routes

    def start(self, host, *command):
        enter = "ip", "netns", "exec", _namespace(host), "sh", "-c", _PRIVATELY, self._private
        process = subprocess.Popen(
            [*map(str, enter), *map(str, command)],
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            bufsize=1,
        )
        process.host = host
        self.callback(process.wait)
        self.callback(process.kill)
        threading.Thread(target=self._listen, args=[process], daemon=True).start()
        return process

    def next_line(self):
        """Return a process and the next line that it printed, which is None once it has ended."""
        if (left := self._deadline - time.monotonic()) > 0:
            try:
                return self._lines.get(timeout=left)
            except queue.Empty:
                pass
        raise TimeoutError("The test took longer than --minutes.")

    def bytes_sent(self, host):
        counter = "/sys/class/net/eth0/statistics/tx_bytes"
        return int(
            subprocess.check_output(["ip", "netns", "exec", _namespace(host), "cat", counter])
        )

    def _add(self, name):
        subprocess.run(["ip", "netns", "add", _namespace(name)], check=True)
        self.callback(subprocess.run, ["ip", "netns", "delete", _namespace(name)], check=True)
        return _namespace(name)

    def _listen(self, process):
        with open(self._logs / f"{process.host}.log", "a", buffering=1) as log:
            for line in process.stdout:
                log.write(line)
                self._lines.put((process, line.rstrip("\n")))
        self._lines.put((process, None))


def _namespace(name):
    return f"rareselect-{os.getpid()}-{name}"


def _ip(namespace, *commands):
    calls = (["ip", "-n", namespace, *command.split()] for command in commands)
    return "".join(subprocess.check_output(call, text=True) for call in calls)
