"""A worker of a cluster that imgpipe started. It is briefed on standard input, and ends with it."""

import asyncio
import logging
import os
import pickle
import sys
import threading
from typing import Any

from imgpipe.compute.memory import reuse_freed_memory


def _end_with_the_run() -> None:
    os.read(0, 1)
    os._exit(0)


async def _serve(settings: dict[str, Any]) -> None:
    from distributed import Worker

    async with Worker(**settings) as worker:
        await worker.finished()


def main() -> None:
    reuse_freed_memory()
    import dask
    import distributed  # noqa: F401 - while the run is still starting its scheduler

    import imgpipe.engine.tasks  # noqa: F401

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        settings = pickle.load(sys.stdin.buffer)
    except EOFError:
        return
    threading.Thread(target=_end_with_the_run, daemon=True).start()
    with dask.config.set({"distributed.worker.profile.enabled": False}):
        asyncio.run(_serve(settings))


if __name__ == "__main__":
    main()
