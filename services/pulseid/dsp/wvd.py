"""The Wigner-Ville image of a pulse, which is what IRelNet sees."""

from functools import lru_cache

import numpy as np

from pulseid.core.arrays import Complex64s, Float32s, Float64s
from pulseid.core.jit import fast_kernel
from pulseid.core.pulses import Snippet
from pulseid.dsp.band import Spectrum, analyse

# Keys's cubic has one parameter. The usual value is -0.5; the paper prints the kernel for +0.5.
KEYS, PAPER_KEYS = -0.5, 0.5
# Nothing in an image is further than this from 0, which the 16-bit network relies on.
IMAGE_LIMIT = 16.0

_PAPER_MOST_SAMPLES = 2048


def pulse_image(snippet: Snippet, size: int = 64, *, paper_resize: bool = False) -> Float32s:
    """The (time, frequency) image of a pulse, with mean 0 and standard deviation 1.

    The pulse is first centred and resampled to its own band, so gain, tuning and sample rate do
    not show. Frequency rises with the column.
    """
    return spectrum_image(analyse(snippet.samples), size, paper_resize=paper_resize)


def spectrum_image(spectrum: Spectrum, size: int, *, paper_resize: bool = False) -> Float32s:
    # The margin shrinks as the band grows, so the image keeps a trace of the time-bandwidth
    # product. Two samples a cycle keep the distribution from aliasing.
    span = 2 * round((1.15 * spectrum.width + 5 * np.sqrt(spectrum.width) + 8) / 2)
    pulse = spectrum.resampled(span, 2 * span)
    if paper_resize and len(pulse) <= _PAPER_MOST_SAMPLES:
        rows = resize_matrix(len(pulse), size, PAPER_KEYS, low_pass=False)
        image = np.asarray(rows @ wigner_ville(pulse) @ rows.T, np.float32)
    else:
        image = smoothed_wigner_ville(pulse, size)
    image -= image.mean()
    image /= np.sqrt(np.vdot(image, image) / image.size) or 1.0
    return image.clip(-IMAGE_LIMIT, IMAGE_LIMIT)


def wigner_ville(pulse: Complex64s) -> Float64s:
    """W[n, k] = sum_m x[n+m] conj(x[n-m]) exp(-4 pi j f_k m), of shape (N, N).

    f_k = ((k + 0.5) / N - 0.5) / 2 cycles a sample: the columns cover a quarter of the sample
    rate on either side of 0, beyond which the distribution repeats.
    """
    count = len(pulse)
    padded = np.pad(pulse.astype(np.complex128), count)
    time, lag = np.arange(count)[:, None] + count, np.arange((count + 1) // 2)
    products = padded[time + lag] * padded[time - lag].conj()
    products *= np.exp(1j * np.pi * lag * (1 - 1 / count)) * np.where(lag, 2, 1)
    return np.fft.fft(products, count).real


def resize_matrix(count: int, size: int, keys: float = KEYS, *, low_pass: bool = True) -> Float64s:
    """The (size, count) matrix of bicubic interpolation along one axis.

    With `low_pass` the kernel is widened by the factor of shrinking, so every input counts.
    Without it each output takes four inputs, as in the paper, and keeps their noise.
    """
    width = max(1.0, count / size) if low_pass else 1.0
    centres = (np.arange(size)[:, None] + 0.5) * count / size - 0.5
    return _cubic((np.arange(count) - centres) / width, keys) / width


def smoothed_wigner_ville(pulse: Complex64s, size: int) -> Float32s:
    """R W R^T for the low-pass `resize_matrix` R, in time linear in the length of the pulse.

    Smoothing along frequency is a window on the lags, and one that is all but zero past `size`
    lags. So only those are formed, and time is shrunk before the transform.
    """
    lags = np.zeros((size, 2 * size), np.float32)
    padded = np.zeros((2, len(pulse) + 2 * size), np.float32)
    padded[0, size:-size], padded[1, size:-size] = pulse.real, pulse.imag
    _shrunk_lag_products(padded, padded[:, ::-1].copy(), _cubic_table(), lags)
    return lags @ _lag_transform(size)


def _cubic(x: Float64s, keys: float) -> Float64s:
    x = np.abs(x)
    near = ((keys + 2) * x - (keys + 3)) * x * x + 1
    return np.where(x <= 1, near, np.where(x < 2, keys * (((x - 5) * x + 8) * x - 4), 0))


@lru_cache(maxsize=1)
def _cubic_table() -> Float32s:
    return _cubic(np.linspace(0, 2, 4097), KEYS).astype(np.float32)


@lru_cache(maxsize=8)
def _lag_transform(size: int) -> Float32s:
    """From the real and imaginary parts of lags 0 .. size-1 to `size` smoothed frequencies."""
    lag, x = np.arange(size)[:, None], np.linspace(-2, 2, 401)
    window = np.cos(2 * np.pi * lag / size * x) @ _cubic(x, KEYS) * (x[1] - x[0])
    window[1:] *= 2
    angles = 2 * np.pi * lag * ((np.arange(size) + 0.5) / size - 0.5)
    waves = np.concatenate([np.cos(angles), np.sin(angles)])
    return np.asarray(np.tile(window, 2)[:, None] * waves, np.float32)


@fast_kernel
def _shrunk_lag_products(
    forward: Float32s, backward: Float32s, cubic: Float32s, out: Float32s
) -> None:
    size = len(out)
    count = forward.shape[1] - 2 * size
    step = count / size
    width = max(1.0, step)
    products = np.empty(2 * size, np.float32)
    for n in range(count):
        a, b = forward[0, size + n :], forward[1, size + n :]
        c, d = backward[0, size + count - 1 - n :], backward[1, size + count - 1 - n :]
        imaginary = products[size:]
        for m in range(size):
            products[m] = a[m] * c[m] + b[m] * d[m]
            imaginary[m] = b[m] * c[m] - a[m] * d[m]
        first = max(0, int((n + 0.5 - 2 * width) / step))
        for row in range(first, min(size, int((n + 0.5 + 2 * width) / step) + 1)):
            distance = min(2.0, abs(n + 0.5 - (row + 0.5) * step) / width)
            weight = np.float32(cubic[round(distance * (len(cubic) - 1) / 2)] / width)
            for m in range(2 * size):
                out[row, m] += weight * products[m]
