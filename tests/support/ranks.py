"""Runs functions on several ranks: real processes, joined by gloo on loopback."""

import importlib
import multiprocessing.connection
import os
import socket
import traceback
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

TIMEOUT = timedelta(seconds=60)
LOOPBACK = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
SLOW_IMPORTS = [
    "pytest",
    "torch._dynamo",
    "torch.distributed.fsdp",
    "torch.distributed.tensor.debug",
]


def _serve(connection, rank, size, store, modules):
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK
    torch.set_num_threads(1)
    for module in modules:
        importlib.import_module(module)
    dist.init_process_group("gloo", store.as_uri(), TIMEOUT, size, rank)
    while True:
        function, args = connection.recv()
        torch.manual_seed(0)
        try:
            function(*args)
            connection.send(None)
        except BaseException:
            connection.send(f"on rank {rank}: {traceback.format_exc()}")


class World:
    """Starts on first use, and again after a failure, which may have left the ranks out of step."""

    def __init__(self, size, new_folder, modules):
        self.size, self.new_folder, self.modules = size, new_folder, modules
        self.ranks = []

    def run(self, function, *args):
        if not self.ranks:
            self._start()
        try:
            waiting = [connection for _, connection in self.ranks]
            for connection in waiting:
                connection.send((function, args))
            while waiting:
                ready = multiprocessing.connection.wait(waiting, 2 * TIMEOUT.total_seconds())
                assert ready, "a rank hangs"
                waiting.remove(ready[0])
                failure = ready[0].recv()
                assert failure is None, failure
        except BaseException:
            self.stop()
            raise

    def stop(self):
        for process, _ in self.ranks:
            process.kill()
            process.join()
        self.ranks = []

    def _start(self):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(SLOW_IMPORTS)
        store = self.new_folder("world") / "store"
        for rank in range(self.size):
            ours, theirs = context.Pipe()
            args = theirs, rank, self.size, store, self.modules
            process = context.Process(target=_serve, args=args, daemon=True)
            process.start()
            self.ranks.append((process, ours))


def _call_case(module, name, *args):
    getattr(importlib.import_module(module), name).case(*args)


def on_every_rank(*rows):
    """Makes a test that runs the function on each rank of `world`, once for each row."""

    def decorate(case):
        @pytest.mark.parametrize("row", rows or [None])
        def test(world, row):
            world.run(_call_case, case.__module__, case.__name__, *([row] if rows else []))

        test.case = case
        return test

    return decorate
