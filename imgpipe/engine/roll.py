"""Which workers a cluster has, and the wait while it has too few."""

import time
from contextlib import suppress

from distributed import Client

from imgpipe.engine.local_cluster import LocalWorkers
from imgpipe.errors import ImgpipeError, notice

POLL_SECONDS = 0.1
_QUIET_SECONDS = 5  # without a worker, before saying so
_PATIENCE_SECONDS = 120  # for a new worker, once all have gone


class Roll:
    def __init__(self, client: Client, own: LocalWorkers | None) -> None:
        """`own` are the client's workers, if imgpipe started them."""
        self._client, self._own = client, own
        self._short_since: float | None = None
        self.was_ever_staffed = self._said_waiting = False

    def call(self) -> set[str]:
        """The addresses of those present. Any of imgpipe's own that has died is started again."""
        if self._own:
            self._own.tend()
        with suppress(OSError):
            if self._client.status == "running":
                return set(self._client.nthreads())
        raise ImgpipeError("The connection to the Dask scheduler was lost. Run the same command to go on.")

    def note_staffed(self) -> None:
        self._short_since, self.was_ever_staffed = None, True

    def note_short(self) -> None:
        """The first workers may be in a scheduler's queue, so there is no limit to the wait for those."""
        self._short_since = self._short_since or time.monotonic()
        waited = time.monotonic() - self._short_since
        if self.was_ever_staffed and waited > _PATIENCE_SECONDS:
            raise ImgpipeError(
                "Every worker has gone, and none came back. Start some, and run the same command."
            )
        if waited > _QUIET_SECONDS and not (self._said_waiting or self._own):
            self._said_waiting = True
            notice("Waiting for a worker to join the cluster.")

    def wait(self) -> set[str]:
        """For all of imgpipe's own workers, or for any of the user's."""
        while len(present := self.call()) < (len(self._own) if self._own else 1):
            self.note_short()
            time.sleep(POLL_SECONDS)
        self.note_staffed()
        return present
