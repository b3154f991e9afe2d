"""Group commit: uploads from all edges share one durable write, to the store or to Redis."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from pulseid.core.errors import PulseidError
from pulseid.core.limits import MIB
from pulseid.trainer.ingest import Upload

Sink = Callable[[Sequence[Upload]], Awaitable[None]]

# A commit costs about as much for a train's thousand sightings as for its one, so commits are
# spaced out, unless an upload is so large that its edge must have more waiting.
_PAUSE_S = 0.2
_LARGE_BYTES = 3 * MIB // 4
_GROUP_BYTES = 8 * MIB

_log = logging.getLogger(__name__)


class Intake:
    def __init__(self, sink: Sink) -> None:
        self.error = ""
        self._sink = sink
        self._waiting: asyncio.Queue[tuple[Upload, asyncio.Future[None]]] = asyncio.Queue()

    async def accept(self, upload: Upload) -> None:
        """Return once the upload is durable."""
        done = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((upload, done))
        await done

    async def run(self) -> None:
        while True:
            group = [await self._waiting.get()]
            sizes = [group[0][0].records.ByteSize()]
            while not self._waiting.empty() and sum(sizes) < _GROUP_BYTES:
                group.append(self._waiting.get_nowait())
                sizes.append(group[-1][0].records.ByteSize())
            failure = await self._commit([upload for upload, _ in group])
            for _, done in group:
                if not done.done():
                    done.set_exception(failure) if failure else done.set_result(None)
            if max(sizes) < _LARGE_BYTES and sum(sizes) < _GROUP_BYTES:
                await asyncio.sleep(_PAUSE_S)

    async def _commit(self, uploads: Sequence[Upload]) -> PulseidError | None:
        try:
            await self._sink(uploads)
        except PulseidError as error:
            if not self.error:
                _log.error("cannot take results, so they wait at the edges: %s", error)
            self.error = str(error)
            return error
        self.error = ""
        return None
