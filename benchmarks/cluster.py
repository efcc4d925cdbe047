"""CP and Tucker of a Zarr tensor four times the memory of two worker processes."""

import argparse
import logging
import os
import signal
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import psutil
import zarr
from distributed import Client, LocalCluster

import polyad
from benchmarks import workloads
from benchmarks.measure import peak_resident_bytes, watch_memory


class Watched(NamedTuple):
    model: Any
    seconds: float
    passes: float
    restarts: int


class LoggedStore(zarr.storage.WrapperStore):
    """Notes each chunk that is read, and by which process."""

    def __init__(self, store, log):
        super().__init__(store)
        self.log = log

    async def get(self, key, *arguments, **options):
        if key.startswith("c/"):
            with self.log.open("a") as file:
                print(os.getpid(), file=file)
        return await super().get(key, *arguments, **options)


@contextmanager
def two_workers(memory):
    options = {"threads_per_worker": 1, "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=2, memory_limit=memory, **options) as local,
        Client(local) as client,
    ):
        yield client


def watched(client, fit, array, rank, kill_at=None):
    """Fit a Zarr array, and kill a worker halfway through pass number `kill_at`."""
    with tempfile.TemporaryDirectory() as folder:
        (log := Path(folder, "reads")).touch()
        logged, done = zarr.open_array(LoggedStore(array.store, log)), threading.Event()

        def kill():
            while len(readers := log.read_text().split()) < (kill_at - 0.5) * array.nchunks:
                if done.wait(0.002):
                    return
            os.kill(int(readers[-1]), signal.SIGKILL)

        if kill_at:
            threading.Thread(target=kill).start()
        workers, start = set(client.run(os.getpid).values()), time.perf_counter()
        try:
            model = fit(logged, rank)
        finally:
            done.set()
        seconds, readers = time.perf_counter() - start, log.read_text().split()
    client.wait_for_workers(2)
    restarts = len(workers - set(client.run(os.getpid).values()))
    return Watched(model, seconds, len(readers) / array.nchunks, restarts)


def write_planted(path, side, rank, chunks):
    """Cosines of 0.5 and noise of 0.1, a block at a time."""
    factors = workloads.collinear_factors((side,) * 3, rank, 0.5, np.random.default_rng(0))
    signal = polyad.CP(None, factors).to_tensor(chunks=chunks)
    level = 0.1 * np.sqrt(np.prod([f.T @ f for f in factors], axis=0).sum() / signal.size)
    noise = da.random.default_rng(1).normal(0, level, signal.shape, chunks=chunks)
    array = zarr.create_array(
        path, shape=signal.shape, chunks=chunks, dtype=float, compressors=None
    )
    da.store(signal + noise, array, lock=False)
    return array


def traffic():
    """Bytes that have passed between processes on this machine, Dask's own messages included."""
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worker-megabytes", type=int, default=512)
    parser.add_argument("--rank", type=int, default=10)
    parser.add_argument("--chunks", type=int, nargs=3, default=(100, 100, 100))
    options = parser.parse_args(argv)
    limit = options.worker_megabytes * 10**6
    side = int(np.ceil(limit ** (1 / 3) - 1e-6))  # 8 bytes a cell: four times two limits
    with tempfile.TemporaryDirectory() as folder:
        chunks = tuple(min(size, side) for size in options.chunks)
        array = write_planted(Path(folder, "x.zarr"), side, options.rank, chunks)
        print(f"{array.shape} in chunks of {chunks}: {array.nbytes / 1e9:.2f} GB")
        for fit in polyad.cp, polyad.tucker:
            expected = fit(array[...], options.rank).info.relative_error
            with two_workers(limit) as client:
                idle, own = max(client.run(peak_resident_bytes).values()), watch_memory(None)
                before = traffic()
                calm = watched(client, fit, array, options.rank)
                peak, sent, own = (
                    max(client.run(peak_resident_bytes).values()),
                    traffic() - before,
                    own(),
                )
                upset = watched(client, fit, array, options.rank, kill_at=3)
            same = all(map(np.array_equal, calm.model.factors, upset.model.factors))
            print(
                f"{fit.__name__}: {calm.seconds:.1f} s, {calm.passes:g} passes, error "
                f"{calm.model.info.relative_error:.9f} (in memory {expected:.9f})\n"
                f"    peak {peak / 1e6:.0f} MB a worker ({idle / 1e6:.0f} idle), client grew by "
                f"{own / 1e6:.0f} MB, {sent / 1e6:.1f} MB of traffic\n"
                f"    a worker killed: {upset.seconds:.1f} s, {upset.passes:.2f} passes, "
                f"{upset.restarts} restart, {'the same' if same else 'OTHER'} factors",
                flush=True,
            )


if __name__ == "__main__":
    main()
