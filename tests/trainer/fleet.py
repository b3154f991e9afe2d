"""Many simulated edges in one process, each on a connection of its own to a real trainer."""

import asyncio
import secrets
import time
from dataclasses import dataclass
from itertools import count

from pulseid.wire.v1.edge_pb2 import EdgeStatus, ReceiverStatus, Records, Up
from pulseid.wire.v1.edge_pb2_grpc import UplinkStub

STATUS_EVERY_S = 2.0


@dataclass
class Tally:
    records: int = 0


async def play_edge(channel, name, records_at, every_s, seconds, tally):
    """Send `records_at(step)`, a list of serialized records, at each step. Then hang up."""
    call, spool, sequence = UplinkStub(channel).Connect(), secrets.token_hex(8), count(1)
    start = time.monotonic()
    try:
        for step in range(round(seconds / every_s)):
            if step % round(STATUS_EVERY_S / every_s) == 0:
                now = {"last_contact_ns": time.time_ns(), "last_pulse_ns": time.time_ns()}
                receivers = [ReceiverStatus(name="rx", site=name, **now)]
                status = EdgeStatus(name=name, time_ns=time.time_ns(), receivers=receivers)
                await call.write(Up(status=status))
            if records := records_at(step):
                entries = [{"sequence": next(sequence), "record": each} for each in records]
                await call.write(Up(records=Records(spool_id=spool, entries=entries)))
                assert (await call.read()).ack == entries[-1]["sequence"]
                tally.records += len(records)
            await asyncio.sleep(start + (step + 1) * every_s - time.monotonic())
    finally:
        call.cancel()
