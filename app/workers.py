"""Shares the cores among worker processes."""

import cv2
import numba
from threadpoolctl import threadpool_limits


def usable_cores() -> int:
    """Unlike `os.cpu_count`, this heeds what a container or a cluster's job was given."""
    return cv2.getNumberOfCPUs()


def limit_threads(processes: int) -> None:
    """Call it in each of that many, before it makes a backend."""
    threads = max(1, usable_cores() // processes)
    cv2.setNumThreads(threads)
    threadpool_limits(threads)
    numba.config.NUMBA_NUM_THREADS = min(threads, numba.config.NUMBA_NUM_THREADS)
