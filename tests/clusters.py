"""Real Dask clusters for tests, on loopback."""

import contextlib
import logging
import time

import dask
import distributed
import psutil

# Or a LocalCluster ends for good a worker that happens to be down again 15 s after it was first killed.
dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})


class Cluster(contextlib.AbstractContextManager):
    """A scheduler in this process, and one-thread workers in their own, which come back when they are killed."""

    def __init__(self, workers, **options):
        self.local = distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Its HTTP server starts even with no dashboard.
            worker_dashboard_address="127.0.0.1:0",  # So do the workers', which older releases bind to all interfaces.
            silence_logs=logging.CRITICAL,
            **{"host": "127.0.0.1", "memory_limit": 0} | options,
        )
        self.client = distributed.Client(self.local, set_as_default=False)
        self.spec = f"dask+{self.local.scheduler_address}"

    def __exit__(self, *exception):
        self.client.close()
        self.local.close()

    def pids(self):
        return {nanny.worker_address: nanny.pid for nanny in self.local.workers.values()}

    def kill(self, pid):
        assert pid in self.pids().values()
        psutil.Process(pid).kill()

    def recover(self):
        """Waits until each killed worker's successor has joined."""
        nannies, scheduler = self.local.workers.values(), self.local.scheduler
        eventually(
            lambda: (
                all(nanny.pid and psutil.pid_exists(nanny.pid) and nanny.process.is_alive() for nanny in nannies)
                and {worker.address for worker in scheduler.running} == set(self.pids())
            )
        )

    def services(self):
        """How many each worker has."""
        return self.client.run(lambda dask_worker: len(getattr(dask_worker.extensions.get("opstream"), "leases", ())))

    def is_empty(self):
        scheduler = self.local.scheduler
        leases = getattr(scheduler.plugins.get("opstream"), "_leases", ())
        return not (leases or scheduler.tasks or any(self.services().values()))


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
