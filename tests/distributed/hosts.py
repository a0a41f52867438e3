"""Two hosts on one machine: network namespaces that are joined by a veth pair, and to nothing else."""

import contextlib
import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from typing import NamedTuple

import pytest

from tests.support import ROOT

HYDRA = shutil.which("mpiexec.hydra", path=sysconfig.get_path("scripts"))
IP = shutil.which("ip")
DEVICE = "wire"
NOBODYS_MAC = "02:00:00:00:00:99"


def ip(*arguments):
    return subprocess.run([IP, *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.1)


class Host(NamedTuple):
    namespace: str
    address: str

    def ip(self, *arguments):
        return ip("-netns", self.namespace, *arguments)

    def start(self, command, **options):
        return subprocess.Popen([IP, "netns", "exec", self.namespace, *command], cwd=ROOT, **options)

    def pids(self):
        return [int(pid) for pid in ip("netns", "pids", self.namespace).split()]

    def bytes_received(self):
        (link,) = json.loads(self.ip("-json", "-statistics", "link", "show", DEVICE))
        return link["stats64"]["rx"]["bytes"]

    def remove(self):
        while pids := self.pids():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        ip("netns", "delete", self.namespace)


class Cluster:
    def __init__(self, cleanup):
        """`cleanup` is an ExitStack, which is to remove the hosts and all that runs on them."""
        self.hosts = [Host(f"opgraph-test-{secrets.token_hex(4)}", address) for address in ("192.0.2.1", "192.0.2.2")]
        for host in self.hosts:
            if (
                made := subprocess.run([IP, "netns", "add", host.namespace], capture_output=True, text=True)
            ).returncode:
                pytest.skip(f"this user may not make network namespaces: {made.stderr.strip()}")
            cleanup.callback(host.remove)
        first, second = self.hosts
        first.ip("link", "add", DEVICE, "type", "veth", "peer", "name", DEVICE, "netns", second.namespace)
        for host in self.hosts:
            host.ip("address", "add", f"{host.address}/24", "dev", DEVICE)
            host.ip("link", "set", DEVICE, "up")
            host.ip("link", "set", "lo", "up")
        self._processes = []

    def cut(self):
        """Each host sends its packets to an address that nobody has, so they vanish with no error and no reset."""
        for host, peer in zip(self.hosts, reversed(self.hosts), strict=True):
            host.ip("neighbour", "replace", peer.address, "lladdr", NOBODYS_MAC, "dev", DEVICE, "nud", "permanent")

    def mend(self):
        for host in self.hosts:
            host.ip("neighbour", "flush", "dev", DEVICE, "nud", "all")

    def launch(self, *arguments, **environment):
        """Starts Python with a rank on each host, and mpiexec on the first.

        In place of ssh, mpiexec prints a command for each host. So all that it learns of the second comes by the link.
        """
        addresses = ",".join(host.address for host in self.hosts)
        options = ["-launcher", "manual", "-hosts", addresses, "-iface", DEVICE, "-n", str(len(self.hosts))]
        mpiexec = self.hosts[0].start(
            [HYDRA, *options, sys.executable, *map(str, arguments)],
            env=os.environ | environment | {"UCX_TLS": "self,tcp", "UCX_NET_DEVICES": DEVICE},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        commands = [shlex.split(mpiexec.stdout.readline().removeprefix("HYDRA_LAUNCH:")) for _ in self.hosts]
        self._processes = [mpiexec, *(host.start(each) for host, each in zip(self.hosts, commands, strict=True))]

    def is_idle(self):
        return not any(host.pids() for host in self.hosts)

    def finish(self):
        """Waits until nothing runs on either host, and returns mpiexec's status and output."""
        mpiexec, *proxies = self._processes
        output, _ = mpiexec.communicate(timeout=300)
        for proxy in proxies:
            proxy.wait(timeout=300)
        wait_until(self.is_idle)
        return mpiexec.returncode, output
