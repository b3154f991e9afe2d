"""Writing SigMF: new recordings, and verdicts as annotations that other viewers show."""

import json
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from pulseid.core.arrays import Int64s
from pulseid.core.errors import InputError, StorageError
from pulseid.core.features import Category
from pulseid.core.pulses import Pulses, Samples
from pulseid.core.storage import write_atomically
from pulseid.formats.options import ReadOptions, iso_time
from pulseid.formats.samples import sample_type_for, stored_parts
from pulseid.formats.sigmf import DATA, META, read_metadata
from pulseid.formats.sigmf_meta import GENERATOR, METADATA_BYTES, Fields, is_verdict, parse_metadata
from pulseid.formats.sources import Capture, Recording

_VERSION = "1.2.0"
_EXTENSION = {"name": "pulseid", "version": "1.0.0", "optional": True}
# More boxes than this are of no use in a viewer, so then each train gets one.
_MOST_BOXES = 50_000


def write_sigmf(
    path: Path,
    chunks: Iterable[Samples],
    sample_type: str = "cf32",
    truth: tuple[Pulses, Category] | None = None,
    description: str = "",
) -> Path:
    """Write one capture as `path`'s .sigmf-data and .sigmf-meta, and give the second.

    Each labelled pulse in `truth` becomes an annotation. Integers saturate at full scale.
    """
    kind = sample_type_for(ReadOptions(), sample_type, [])
    stem = path.with_suffix("") if path.suffix.startswith(".sigmf") else path
    data_path, meta_path = (stem.with_name(stem.name + suffix) for suffix in (DATA, META))
    first, count = None, 0
    try:
        with data_path.open("wb") as file:
            for chunk in chunks:
                first, count = first or chunk, count + len(chunk.values)
                file.write(stored_parts(chunk.values, kind).data)
    except OSError as error:
        raise StorageError(f"Cannot write {data_path}: {error.strerror}.") from error
    if first is None:
        raise InputError("There are no samples to write. Make the recording longer.")
    capture = Capture(0, count, first.rate_hz, first.center_hz, first.start_ns)
    document = _document(kind.name, capture)
    if description:
        document["global"]["core:description"] = description
    if truth is not None:
        boxes = zip(_boxes(truth[0], [capture], 1.0), truth[1].tolist(), strict=True)
        document["annotations"] = [box | {"core:label": label} for box, label in boxes if label]
    return _written(meta_path, document)


def check_annotatable(recording: Recording) -> Path:
    """Where `annotate` would write. Refuses a recording that SigMF metadata cannot describe."""
    if recording.metadata_path is not None:
        return recording.metadata_path
    if recording.path is None or recording.sample_type is None:
        raise InputError(
            "Annotations need samples that lie plainly in a file: SigMF, raw, WAV or complex .npy. "
            "Unpack an archive, or save the samples in one of these forms."
        )
    if (path := recording.path.with_suffix(META)).exists():
        raise InputError(f"{path} describes another file. Rename one of them.")
    return path


def annotate(
    recording: Recording, pulses: Pulses, labels: Category, train: Int64s | None = None
) -> Path:
    """Add a box for each labelled pulse to the recording's metadata, and give that file's path.

    Everything that is there stays, except the boxes of an earlier run that nobody has relabelled.
    A file without metadata gets some, beside it. The samples are never touched.
    """
    path = check_annotatable(recording)
    if recording.metadata_path is None:
        assert recording.path is not None and recording.sample_type is not None
        factor = recording.frequency_factor
        document = _document(recording.sample_type, recording.captures[0], factor)
        if recording.path.suffix != DATA:
            document["global"]["core:dataset"] = recording.path.name
        if recording.header_bytes:
            document["captures"][0]["core:header_bytes"] = recording.header_bytes
        meta = parse_metadata(json.dumps(document).encode())
    else:
        meta = read_metadata(path)
        _complete(meta.top, meta.captures, recording)

    named = np.flatnonzero(labels.codes >= 0)
    trains = (labels.codes + 1 if train is None else train)[named].tolist()
    boxes = _boxes(pulses[named], recording.captures, recording.frequency_factor)
    for box, label, number in zip(boxes, labels[named].tolist(), trains, strict=True):
        box["core:sample_start"] += meta.offset
        box |= {"core:label": label, "core:generator": GENERATOR, "pulseid:label": label}
        box |= {} if train is None else {"pulseid:train": number}
    if len(boxes) > _MOST_BOXES:
        boxes = _joined(boxes, trains)
    kept = [fields for fields in meta.annotations if not is_verdict(fields)]
    extensions = meta.top.setdefault("core:extensions", [])
    if isinstance(extensions, list) and _EXTENSION not in extensions:
        extensions.append(_EXTENSION)
    ordered = sorted(kept + boxes, key=lambda fields: float(fields.get("core:sample_start") or 0))
    return _written(path, meta.document | {"annotations": ordered})


def _document(sample_type: str, capture: Capture, factor: float = 1.0) -> Fields:
    fields: Fields = {"core:sample_start": 0}
    if capture.center_hz is not None:
        fields["core:frequency"] = round(capture.center_hz / factor, 3)
    if capture.start_ns:
        fields["core:datetime"] = iso_time(capture.start_ns)
    top = {
        "core:datatype": sample_type,
        "core:sample_rate": capture.rate_hz,
        "core:version": _VERSION,
    }
    return {"global": top, "captures": [fields], "annotations": []}


def _complete(top: Fields, captures: list[Fields], recording: Recording) -> None:
    """Add the rate and tuning that options supplied, since the boxes depend on them."""
    capture = recording.captures[0]
    top.setdefault("core:sample_rate", capture.rate_hz)
    if len(captures) == 1 and capture.center_hz is not None:
        captures[0].setdefault(
            "core:frequency", round(capture.center_hz / recording.frequency_factor, 3)
        )


def _boxes(pulses: Pulses, captures: Sequence[Capture], factor: float) -> list[Fields]:
    """Frequencies go back to the file's own scale, from before --ppm."""
    starts = [capture.start_ns for capture in captures]
    widths_hz = np.zeros(len(pulses)) if pulses.bandwidth_hz is None else pulses.bandwidth_hz
    boxes = []
    for toa_ns, rf_hz, pw_ns, width_hz in zip(
        *(column.tolist() for column in (pulses.toa_ns, pulses.rf_hz, pulses.pw_ns, widths_hz)),
        strict=True,
    ):
        capture = captures[max(0, bisect_right(starts, toa_ns) - 1)]
        first = min(
            max(0, round((toa_ns - capture.start_ns) * capture.rate_hz / 1e9)), capture.count - 1
        )
        count = min(max(1, round(pw_ns * capture.rate_hz / 1e9)), capture.count - first)
        half_hz = min(max(2e9 / pw_ns, width_hz), capture.rate_hz) / 2
        rf_hz -= (capture.center_hz or 0.0) * (1 - 1 / factor)
        boxes.append(
            {
                "core:sample_start": capture.first + first,
                "core:sample_count": count,
                "core:freq_lower_edge": round(rf_hz - half_hz, 1),
                "core:freq_upper_edge": round(rf_hz + half_hz, 1),
            }
        )
    return boxes


def _joined(boxes: list[Fields], trains: list[int]) -> list[Fields]:
    whole: dict[int, Fields] = {}
    for box, train in zip(boxes, trains, strict=True):
        first = whole.setdefault(train, box)
        end = box["core:sample_start"] + box["core:sample_count"]
        first["core:sample_count"] = end - first["core:sample_start"]
        for key, outermost in (("core:freq_lower_edge", min), ("core:freq_upper_edge", max)):
            first[key] = outermost(first[key], box[key])
    return list(whole.values())


def _written(path: Path, document: Fields) -> Path:
    text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    if len(data := text.encode(errors="backslashreplace")) > METADATA_BYTES:
        raise InputError("The annotations would be too many to read back. Use a shorter recording.")
    path = path.resolve() if path.is_symlink() else path
    write_atomically(path, data, path.stat().st_mode & 0o777 if path.exists() else 0o666)
    return path
