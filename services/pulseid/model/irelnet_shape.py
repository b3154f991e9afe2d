"""The settings that fix IRelNet's layers."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from pulseid.core.arrays import Float32s
from pulseid.core.errors import ModelError
from pulseid.dsp.band import Spectrum
from pulseid.dsp.wvd import spectrum_image

ATTENTION_UNITS = 4
DENSE_UNITS = 8


@dataclass(frozen=True)
class Shape:
    """Images of `image` x `image` pixels pass through `blocks` blocks that each halve them."""

    image: int
    channels: int
    blocks: int
    paper_resize: bool = False

    def __post_init__(self) -> None:
        if not (
            all(type(value) is int for value in (self.image, self.channels, self.blocks))
            and 1 <= self.blocks <= 6
            and 0 < self.image <= 256
            and self.image % (4 << self.blocks) == 0
            and 0 < self.channels <= 256
        ):
            raise ModelError(
                "IRelNet needs 1 to 6 blocks, up to 256 channels, and an image size of up to 256 "
                "that is a multiple of 4 x 2^blocks."
            )

    @property
    def side(self) -> int:
        """The height and width of an embedding."""
        return self.image >> self.blocks

    def picture(self, spectrum: Spectrum) -> Float32s:
        return spectrum_image(spectrum, self.image, paper_resize=self.paper_resize)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, meta: Mapping[str, Any]) -> Self:
        return cls(meta["image"], meta["channels"], meta["blocks"], bool(meta["paper_resize"]))
