import io
import json
import os
import struct
import sys
import tarfile
import threading
import tracemalloc
import wave
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.io.wavfile
import sigmf

from pulseid.core.errors import InputError
from pulseid.formats.options import ReadOptions
from pulseid.formats.read import read_bytes, read_path, source_from_array
from pulseid.formats.samples import CHUNK_SAMPLES, decode_samples
from tests.dsp.recordings import Sent, detect_chunks, received

RATE = ReadOptions(sample_rate_hz=1e6)
PARTS = {"f64": "f8", "f32": "f4", "i32": "i4", "i16": "i2", "u32": "u4", "u16": "u2"}
TYPES = {
    **{f"{k}{n}_{o}e": e + p for k in "cr" for n, p in PARTS.items() for o, e in ("l<", "b>")},
    **{f"{kind}{name}": f"{name[0]}1" for kind in "cr" for name in ("i8", "u8")},
}
VALUES = received([], 24, noise_power=0.1)


def values_of(recording):
    return np.concatenate([np.empty(0, np.complex64), *(c.values for c in recording.chunks())])


def metadata(datatype="cf32_le", captures=({"core:sample_start": 0},), annotations=(), **top):
    top = {f"core:{key}": value for key, value in ({"sample_rate": 1e6} | top).items() if value}
    top |= {"core:datatype": datatype, "core:version": "1.2.0"}
    return {"global": top, "captures": list(captures), "annotations": list(annotations)}


def pair(folder, data, meta, name="a"):
    (folder / f"{name}.sigmf-data").write_bytes(data)
    (path := folder / f"{name}.sigmf-meta").write_text(json.dumps(meta))
    return path


@pytest.mark.parametrize("datatype", TYPES)
def test_every_sigmf_type_reads_as_the_sigmf_package_reads_it(datatype, tmp_path):
    part, rng = np.dtype(TYPES[datatype]), np.random.default_rng(0)
    if part.kind == "f":
        stored = rng.normal(size=40).astype(part)
    else:
        ends = np.iinfo(part)
        stored = np.r_[ends.min, ends.max, rng.integers(ends.min, ends.max, 38)].astype(part)
    path = pair(tmp_path, stored.tobytes(), metadata(datatype))
    recording = read_path(path)
    assert values_of(recording) == pytest.approx(sigmf.fromfile(path).read_samples(), abs=2e-7)
    assert next(recording.chunks()).real == (datatype[0] == "r")
    assert decode_samples(stored.tobytes(), datatype).tolist() == values_of(recording).tolist()


def test_captures_with_headers_tunings_times_and_channels(tmp_path):
    frames = np.stack([VALUES, -VALUES], axis=1)
    data = b"HEAD" + frames[:10].tobytes() + b"hd" + frames[10:].tobytes() + b"tail!"
    captures = [
        {"core:sample_start": 100, "core:header_bytes": 4, "core:frequency": 1e9},
        {"core:sample_start": 110, "core:header_bytes": 2, "core:frequency": 2e9},
        {"core:sample_start": 120, "core:datetime": "2026-01-01T00:00:01.000000005Z"},
    ]
    captures[0]["core:datetime"] = "2026-01-01T00:00:00Z"
    box = {"core:sample_start": 112, "core:sample_count": 3, "core:label": " 007 "}
    box |= {"core:freq_lower_edge": -1e3, "core:freq_upper_edge": 5e3}
    boxes = [box, {"core:sample_start": 101}, {"core:sample_start": 121, "core:label": "b"}]
    meta = metadata("cf32_le", captures, boxes, num_channels=2, offset=100, trailing_bytes=5)
    recording = read_path(pair(tmp_path, data, meta), ReadOptions(channel=1))
    assert values_of(recording).tolist() == (-VALUES).tolist()
    start = 1767225600 * 10**9
    assert [(len(c.values), c.center_hz, c.start_ns - start) for c in recording.chunks()] == [
        (10, 1e9, 0),
        (10, 2e9, 10_000),
        (4, 2e9, 10**9 + 5),
    ]
    assert recording.labelled == (
        ("007", start + 12_000, start + 15_000, 2e9 - 1e3, 2e9 + 5e3),
        ("b", start + 10**9 + 1005, start + 10**9 + 4005, -np.inf, np.inf),
    )
    assert recording.notes == ()


def test_dropped_samples_move_the_clock(tmp_path):
    captures = [{"core:sample_start": n, "core:global_index": k} for n, k in ((0, 50), (10, 1050))]
    recording = read_path(pair(tmp_path, VALUES.tobytes(), metadata(captures=captures)))
    assert [capture.start_ns for capture in recording.captures] == [0, 1_000_000]


def test_an_option_beats_metadata_and_the_notes_say_so(tmp_path):
    meta = metadata("ci16_le", [{"core:sample_start": 0, "core:frequency": 1e9}])
    options = ReadOptions(2e6, 3e9, "cf32", ppm=10, start_time_ns=7)
    recording = read_path(pair(tmp_path, VALUES.tobytes(), meta), options)
    (chunk,) = recording.chunks()
    assert (chunk.rate_hz, chunk.start_ns, chunk.values.tolist()) == (2e6, 7, VALUES.tolist())
    assert chunk.center_hz == pytest.approx(3.00003e9, abs=1e-3)
    assert [note.split()[1] for note in recording.notes] == [
        *("--sample-type", "--sample-rate", "--center-freq")
    ]


def test_imperfect_metadata(tmp_path):
    meta = {"global": {"core:datatype": "cf32", "core:sample_rate": "2e6"}, "annotations": None}
    recording = read_path(pair(tmp_path, VALUES.tobytes() + b"x", meta).with_suffix(".sigmf-data"))
    assert (values_of(recording).tolist(), recording.captures[0].rate_hz) == (VALUES.tolist(), 2e6)
    assert "Assumed that cf32 is little-endian." in recording.notes
    assert "The data ends 1 of 8 bytes into a sample" in " ".join(recording.notes)


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz", "w:bz2", "zip"])
def test_archives_with_several_recordings(mode, tmp_path):
    pair(tmp_path, VALUES.tobytes(), metadata(), "a")
    pair(tmp_path, VALUES[:5].tobytes(), metadata(), "b")
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", 8) if mode == "zip" else tarfile.open(None, mode, file) as out:
        for path in sorted(tmp_path.iterdir()):
            (out.write if mode == "zip" else out.add)(path, f"{path.stem}/{path.name}")
    first = read_bytes(file.getvalue())
    assert values_of(first).tolist() == VALUES.tolist()
    assert first.notes[0] == "Read a, not b; --variable NAME reads another."
    assert read_bytes(file.getvalue(), ReadOptions(variable="b")).samples == 5


def test_an_archive_and_a_collection_from_the_sigmf_package(tmp_path):
    path = pair(tmp_path, VALUES.tobytes(), metadata())
    sigmf.fromfile(path).archive(tmp_path / "b.sigmf")
    sigmf.SigMFCollection([path.name], base_path=tmp_path).tofile(tmp_path / "c")
    for name in ("b.sigmf", "c.sigmf-collection", "a"):
        assert values_of(read_path(tmp_path / name)).tolist() == VALUES.tolist()


@pytest.mark.parametrize(
    "meta, message",
    [
        (metadata(sample_rate=None), "--sample-rate"),
        (metadata("cq7"), "'cq7' is not a sample type.*--sample-type"),
        (metadata(dataset="../a.bin"), "beside the metadata, with no folder"),
        (metadata(captures=[{"core:sample_start": "x"}]), "core:sample_start.*whole number"),
        ({"captures": []}, 'no "global"'),
    ],
)
def test_metadata_that_cannot_be_used(meta, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_path(pair(tmp_path, VALUES.tobytes(), meta))


def test_metadata_alone_is_refused_and_an_upload_opens_no_path(tmp_path, monkeypatch):
    path = pair(tmp_path, VALUES.tobytes(), metadata(dataset="a.sigmf-data"))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="without its samples"):
        read_bytes(path.read_bytes(), filename=path.name)
    assert read_bytes(VALUES[:3].tobytes(), metadata=path.read_bytes()).samples == 3
    path.with_suffix(".sigmf-data").unlink()
    with pytest.raises(InputError, match=r"without its samples\. Put a\.sigmf-data beside it"):
        read_path(path)


@pytest.mark.parametrize(
    "name, sample_type, rate_hz, center_hz",
    [
        ("gqrx_20240105_101112_433920000_1800000_fc.raw", "cf32_le", 1.8e6, 433.92e6),
        ("g001_433.92M_250k.cu8", "cu8", 250e3, 433.92e6),
        ("HackRF-20240105_101112-868_3MHz-2MSps-2MHz.complex16s", "ci8", 2e6, 868.3e6),
        *((f"a.{suffix}", "cf32_le", None, None) for suffix in ("cfile", "FC32", "complex")),
        *((f"a.{suffix}", "ci16_le", None, None) for suffix in ("cs16", "sc16", "complex32s")),
        *((f"a.{suffix}", "cu8", None, None) for suffix in ("uc8", "complex16u")),
        ("a.s16", "ri16_le", None, None),
    ],
)
def test_names_that_recorders_give(name, sample_type, rate_hz, center_hz):
    recording = read_bytes(bytes(64), ReadOptions() if rate_hz else RATE, filename=name)
    capture = recording.captures[0]
    assert (recording.sample_type, capture.center_hz) == (sample_type, center_hz)
    assert capture.rate_hz == (rate_hz or 1e6)


@pytest.mark.parametrize(
    "name, options, option",
    [
        ("a.iq", RATE, "--sample-type"),
        ("a.dat", RATE, "--sample-type"),
        ("a.cs8", ReadOptions(), "--sample-rate"),
    ],
)
def test_an_unknown_type_or_rate_is_refused_with_the_option(name, options, option):
    with pytest.raises(InputError, match=option):
        read_bytes(VALUES.tobytes(), options, filename=name)


@pytest.mark.parametrize("size", [0, 1, 2, 3, 6, 7, 100_000])
def test_tiny_odd_and_silent_files_give_an_empty_result(size):
    for name in ("a.cu8", "a.cs16", "a.cf32"):
        found = detect_chunks(read_bytes(bytes(size), RATE, filename=name).chunks())
        assert (len(found.pulses), found.carriers) == (0, ())


def test_a_sample_that_is_not_finite_is_named():
    values = np.zeros(CHUNK_SAMPLES + 9, np.complex64)
    values[-2] = 1j * np.inf
    with pytest.raises(InputError, match=f"Sample {CHUNK_SAMPLES + 7:,} is"):
        values_of(read_bytes(values.tobytes(), RATE, filename="a.cf32"))


def test_one_pulse_has_one_level_in_every_type():
    parts = (received([Sent(2000, 300, 0.1, 30)], 9000) / 100).view(np.float32)
    stored = {
        "cu8": np.rint(parts * 128 + 127.5).astype("u1"),
        "cs8": np.rint(parts * 128).astype("i1"),
        "cs16": np.rint(parts * 32768).astype("<i2"),
        "cf32": parts,
    }
    for name, data in stored.items():
        recording = read_bytes(data.tobytes(), ReadOptions(1e6, sample_type=name))
        pulses = detect_chunks(recording.chunks()).pulses
        assert pulses.amplitude_db == pytest.approx([-10], abs=0.05)
        assert pulses.rf_hz == pytest.approx([1e5], abs=20)


@pytest.mark.parametrize("gap", [1 << 25, pytest.param(1 << 31, marks=pytest.mark.slow)])
def test_a_late_pulse_has_the_right_time_and_memory_stays_flat(gap, tmp_path):
    parts = (received([Sent(0, 100, 0.1, 40)], 100, noise_power=0) * 0.9).view(np.float32)
    with (path := tmp_path / "long.cs8").open("wb") as file:
        file.seek(2 * (gap + 12_345))
        file.write(parts.astype("i1").tobytes() + bytes(2000))
    tracemalloc.start()
    pulses = detect_chunks(read_path(path, ReadOptions(50e6)).chunks()).pulses
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pulses.toa_ns == pytest.approx([20 * (gap + 12_345)], abs=1, rel=0)
    assert peak < 130e6


def test_standard_input_gives_samples_as_they_come(monkeypatch):
    reader, writer = os.pipe()
    data, more = VALUES.tobytes(), threading.Event()

    def feed():
        with open(writer, "wb", buffering=0) as pipe:
            pipe.write(data[:83])
            more.wait(60)
            pipe.write(data[83:])

    threading.Thread(target=feed).start()
    with open(reader) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        recording = read_path("-", ReadOptions(1e6, sample_type="cf32"))
        chunks = recording.chunks()
        first = next(chunks)
        more.set()
        (second,) = chunks
    assert recording.live
    assert [*first.values, *second.values] == VALUES.tolist()
    assert (len(first.values), second.start_ns - first.start_ns) == (10, 10_000)


@pytest.mark.parametrize("part, scale", [("u1", 128), ("i2", 2**15), ("i4", 2**31), ("f4", 1)])
def test_wav_holds_i_and_q(part, scale):
    stored = (VALUES.view(np.float32).reshape(-1, 2) * scale + 128 * (part == "u1")).astype(part)
    scipy.io.wavfile.write(file := io.BytesIO(), 48_000, stored)
    recording = read_bytes(file.getvalue(), filename="SDRSharp_20240105_101112Z_433920kHz_IQ.wav")
    assert values_of(recording) == pytest.approx(VALUES, abs=max(1.5 / scale * (scale > 1), 1e-7))
    assert (recording.captures[0].rate_hz, recording.captures[0].center_hz) == (48e3, 433.92e6)
    right = next(read_bytes(file.getvalue(), ReadOptions(channel=1)).chunks())
    assert right.real
    assert right.values.tolist() == values_of(recording).imag.tolist()


def test_wav_of_24_bits_with_tuning_and_an_unfinished_header():
    with wave.open(file := io.BytesIO(), "wb") as out:
        out.setparams((2, 3, 1000, 0, "NONE", ""))
        out.writeframes(b"\x00\x00\x40" + b"\x00\x00\xe0")
    auxi = struct.pack("<4sI8H16xI", b"auxi", 36, 2026, 1, 4, 1, 0, 0, 0, 250, 7_100_000)
    data = file.getvalue()
    (chunk,) = read_bytes(data[:36] + auxi + b"data" + bytes(4) + data[44:]).chunks()
    assert (chunk.values.tolist(), chunk.center_hz) == ([0.5 - 0.25j], 7.1e6)
    assert chunk.start_ns == 1767225600_250_000_000


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


PAIRS = VALUES.view(np.float32).reshape(-1, 2)
STACK = VALUES.reshape(3, 8)


@pytest.mark.parametrize(
    "array",
    [VALUES, VALUES.astype(">c16"), VALUES[:, None], PAIRS, PAIRS.T, np.ascontiguousarray(PAIRS.T)],
)
def test_arrays_that_are_recordings(array):
    for source in (read_bytes(saved(np.save, array), RATE), source_from_array(array, RATE)):
        assert values_of(source).tolist() == VALUES.tolist()


@pytest.mark.parametrize(
    "array",
    [
        STACK,
        np.asfortranarray(STACK),
        PAIRS.reshape(3, 8, 2),
        PAIRS.reshape(3, 8, 2).swapaxes(1, 2),
    ],
)
def test_arrays_that_are_cut_pulses(array):
    stack = read_bytes(saved(np.save, array), RATE)
    assert [snippet.samples.tolist() for snippet in stack.snippets] == STACK.tolist()
    assert stack.baseband


def test_one_cut_pulse_and_pickles():
    assert len(read_bytes(saved(np.save, STACK[:1]), RATE).snippets) == 1
    with pytest.raises(InputError, match="Python objects"):
        read_bytes(saved(np.save, np.array([{}])), RATE)


def matlab_73(file, variables):
    with h5py.File(file, "w", userblock_size=512) as out:
        for name, value in variables.items():
            value = np.atleast_2d(value).T
            if value.dtype.kind == "c":
                value = np.ascontiguousarray(value, complex).view([("real", "f8"), ("imag", "f8")])
            out[name] = value
    file.seek(0)
    file.write(b"MATLAB 7.3 MAT-file")


@pytest.mark.parametrize(
    "save",
    [
        scipy.io.savemat,
        lambda file, named: scipy.io.savemat(file, {"s": named}, do_compression=True),
        matlab_73,
        lambda file, named: np.savez_compressed(file, **named),
    ],
)
def test_named_arrays(save):
    (chunk,) = read_bytes(saved(save, {"x": VALUES, "Fs": 2e6, "fc": 1e9})).chunks()
    assert (chunk.values.tolist(), chunk.rate_hz, chunk.center_hz) == (VALUES.tolist(), 2e6, 1e9)

    data = saved(save, {"pulses": STACK, "other": STACK[:2], "y": np.array([4.0, 5, 4])})
    stack = read_bytes(data, ReadOptions(1e6, label="y"))
    assert [snippet.samples.tolist() for snippet in stack.snippets] == STACK.tolist()
    assert stack.labels.tolist() == ["4", "5", "4"]
    assert len(read_bytes(data, ReadOptions(1e6, variable="other")).snippets) == 2

    columns = {"TOA_us": np.array([1.0, 2]), "rf_mhz": np.array([3.0, 4]), "pw_us": np.ones(2)}
    assert read_bytes(saved(save, columns)).pulses.rf_hz.tolist() == [3e6, 4e6]


def hdf5(**arrays):
    with h5py.File(file := io.BytesIO(), "w") as out:
        out.update(arrays)
    return file.getvalue()


@pytest.mark.parametrize("count, shape", [(2, (2,)), (2, (2, 1)), (0, (0,))])
def test_turing_data_set(count, shape):
    data = np.array([[1e7, 9400, 1.5, -170, -90], [1e7, 3000, 2, 10, -80]], np.float32)[:count]
    labels = np.arange(count, dtype=np.int8).reshape(shape)
    source = read_bytes(hdf5(data=data, labels=labels), ReadOptions(label="labels"))
    assert source.pulses.toa_ns.tolist() == [10**10] * count
    assert source.pulses.rf_hz.tolist() == [9.4e9, 3e9][:count]
    assert source.pulses.aoa_deg.tolist() == [-170, 10][:count]
    assert source.labels.tolist() == ["0", "1"][:count]


def test_radchar():
    labels = np.array([(0, 4), (1, 0), (2, 4)], [("index", "i8"), ("signal_type", "i8")])
    stack = read_bytes(
        hdf5(iq=STACK.astype(complex), labels=labels), ReadOptions(label="signal_type")
    )
    assert [snippet.samples.tolist() for snippet in stack.snippets] == STACK.tolist()
    assert (stack.snippets[0].rate_hz, stack.labels.tolist()) == (3.2e6, ["4", "0", "4"])


def test_gr_pdw_times_are_exact():
    data = hdf5(
        toa_course=[1730941604.0, 1730941605.0],
        toa_fine=[7.0, 19_999_999.0],
        freq_start=[100.0, 200.0],
        pulse_width_samps=[4.0, 4.0],
        samp_rate=20e6,
    )
    pulses = read_bytes(data).pulses
    assert pulses.toa_ns.tolist() == [1730941604000000350, 1730941605999999950]
    assert (pulses.baseband, pulses.pw_ns.tolist()) == (True, [200, 200])


def test_hdf5_never_reads_another_file(tmp_path):
    (other := tmp_path / "other.h5").write_bytes(hdf5(x=VALUES))
    with pytest.raises(InputError, match="no array of numbers"):
        read_bytes(hdf5(x=h5py.ExternalLink(str(other), "x")), RATE)
    with h5py.File(file := io.BytesIO(), "w") as out:
        out.create_dataset("x", (9,), "u1", external=[(str(other), 0, 9)])
    with pytest.raises(InputError, match="in another file"):
        read_bytes(file.getvalue(), RATE)


def test_matlab_labels_as_text_and_samples_as_integers():
    names = ["ab", "é", "ab"]
    for labels in (np.array(names, object), np.array(names)):
        data = saved(scipy.io.savemat, {"x": STACK, "names": labels, "other": {"a": [[]], "b": {}}})
        assert read_bytes(data, ReadOptions(1e6, label="names")).labels.tolist() == names
    data = saved(scipy.io.savemat, {"iq": np.array([[16384, -8192]] * 20, np.int16)})
    assert values_of(read_bytes(data, RATE)).tolist() == [0.5 - 0.25j] * 20
