"""`pulseid simulate`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pulseid.cli.output import note
from pulseid.core import limits

if TYPE_CHECKING:
    from pulseid.sim.emitters import Emitter

app = typer.Typer(help="Write pulse lists, feature tables and recordings of invented emitters.")

Emitters = Annotated[int, typer.Option(min=1, max=limits.CLASSES, help="How many to invent.")]
Seed = Annotated[int, typer.Option(min=0, help="Picks the emitters.")]
Look = Annotated[int, typer.Option(min=0, help="Another look at the same emitters.")]
Prefix = Annotated[str, typer.Option(help="The start of each emitter's name.")]
Seconds = Annotated[float, typer.Option(help="How long to listen.")]
Table = Annotated[
    Path | None, typer.Option("--out", dir_okay=False, help="A CSV file. Default: standard output.")
]


@app.command()
def scene(
    out: Table = None,
    emitters: Emitters = 16,
    seconds: Seconds = 1.0,
    seed: Seed = 0,
    look: Look = 0,
    lost: Annotated[float, typer.Option(help="The share of pulses missed.")] = 0.1,
    stray: Annotated[float, typer.Option(help="Random pulses for each true one.")] = 0.03,
    mode: Annotated[
        int | None, typer.Option(min=0, help="Hold every emitter in this mode. Default: random.")
    ] = None,
    prefix: Prefix = "E",
) -> None:
    """An interleaved pulse list, with each pulse's emitter."""
    from pulseid.formats.write import pulse_columns, write_csv
    from pulseid.sim.scene import simulate_scene

    cast = _invent(emitters, seed, prefix)
    pulses, labels = simulate_scene(
        cast, seconds, _seed_of(seed, look), lost=lost, stray=stray, mode=mode
    )
    write_csv(pulse_columns(pulses, labels), out or sys.stdout)
    note(f"Wrote {len(pulses):,} pulses of {emitters:,} emitters.")


@app.command()
def catalogue(
    out: Table = None,
    emitters: Emitters = 96,
    rows: Annotated[int, typer.Option(help="Sightings in all.")] = 200_000,
    seed: Seed = 0,
    look: Look = 0,
    imbalance: Annotated[
        float, typer.Option(help="The first emitter's rows over the last one's.")
    ] = 200.0,
    prefix: Prefix = "E",
) -> None:
    """A long-tailed table of labelled sightings, over all of each emitter's modes."""
    from pulseid.formats.write import feature_columns, write_csv
    from pulseid.sim.catalogue import simulate_catalogue

    cast = _invent(emitters, seed, prefix)
    table, labels = simulate_catalogue(cast, rows, _seed_of(seed, look), imbalance=imbalance)
    rounded = {name: column.round(4) for name, column in table.numbers.items()}
    write_csv(feature_columns(table, labels) | rounded, out or sys.stdout)
    note(f"Wrote {rows:,} sightings of {emitters:,} emitters.")


@app.command()
def recording(
    out: Annotated[Path, typer.Option(dir_okay=False, help="The SigMF recording's name.")],
    emitters: Emitters = 3,
    seconds: Seconds = 0.1,
    seed: Seed = 0,
    look: Look = 0,
    sample_rate: Annotated[float, typer.Option(metavar="HZ", help="Samples a second.")] = 20e6,
    center_freq: Annotated[float, typer.Option(metavar="HZ", help="The tuning.")] = 3e9,
    sample_type: Annotated[str, typer.Option(help="cu8, cs8, cs16 or cf32.")] = "cs16",
    snr: Annotated[float, typer.Option(metavar="DB", help="Over the whole band's noise.")] = 20.0,
    labels: Annotated[bool, typer.Option(help="Annotate each pulse with its emitter.")] = True,
) -> None:
    """I/Q samples as SigMF, with a waveform of its own for each emitter."""
    from pulseid.sim.recording import invent_transmitters, simulate_recording

    _check_recording(seconds * sample_rate, center_freq, snr)
    cast = invent_transmitters(emitters, seed, sample_rate, center_freq, snr)
    heard = simulate_recording(cast, seconds, _seed_of(seed, look), sample_rate, center_freq)
    path = heard.save(out, sample_type, labels)
    note(f"Wrote {heard.samples:,} samples with {len(heard.pulses):,} pulses: {path}")


def _invent(count: int, seed: int, prefix: str) -> "list[Emitter]":
    from pulseid.core.names import checked_name
    from pulseid.sim.emitters import invent_emitters

    checked_name(f"{prefix}{count}", "prefix")
    return invent_emitters(count, seed, prefix)


def _seed_of(seed: int, look: int) -> int:
    return seed + (look << 32)


def _check_recording(samples: float, center_hz: float, snr_db: float) -> None:
    from pulseid.core.errors import InputError
    from pulseid.core.pulses import MAX_RF_HZ

    if not samples >= 1:
        raise InputError("The recording would hold no sample. Raise --seconds or --sample-rate.")
    if not abs(center_hz) <= MAX_RF_HZ:
        raise InputError(f"--center-freq {center_hz} is not a radio frequency. Give it in hertz.")
    if not abs(snr_db) <= 200:
        raise InputError(f"--snr is {snr_db}. Give decibels, from -200 to 200.")
