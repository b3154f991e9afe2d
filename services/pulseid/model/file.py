"""The model: both networks, the gallery, and what further training needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pulseid.core import limits
from pulseid.core.errors import InputError, ModelError
from pulseid.core.features import FEATURES_VERSION
from pulseid.core.parts import Part
from pulseid.core.storage import write_atomically
from pulseid.model import container
from pulseid.model.classifier import Classifier
from pulseid.model.gallery import Gallery
from pulseid.model.irelnet import IRelNet

STARTER_PATH = Path(__file__).with_name("starter.safetensors")


@dataclass(frozen=True, eq=False)
class Model:
    """`training` has a part for each of "classifier", "irelnet" and "gallery" that can go on."""

    classifier: Classifier | None = None
    irelnet: IRelNet | None = None
    gallery: Gallery = field(default_factory=Gallery)
    training: Mapping[str, Part] = field(default_factory=dict)
    metrics: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Every emitter that the model can name: the trained ones, then those only enrolled."""
        trained = self.classifier.names if self.classifier else ()
        return tuple(dict.fromkeys((*trained, *self.gallery.names)))

    @cached_property
    def digest(self) -> str:
        """The SHA-256 that the model's file states."""
        return container.stated_hash(self.to_bytes())

    def for_edge(self) -> Self:
        """All that identifying needs, and none of the examples."""
        return replace(self, training={})

    def to_bytes(self) -> bytes:
        parts = {"gallery": self.gallery.to_part(), "training": Part(parts=self.training)}
        if self.classifier:
            parts["classifier"] = self.classifier.to_part()
        if self.irelnet:
            parts["irelnet"] = self.irelnet.to_part()
        meta = {"features": FEATURES_VERSION, "metrics": dict(self.metrics)}
        return container.pack(Part(meta, parts=parts))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        root = container.unpack(data)
        parts = root.parts
        try:
            if root.meta["features"] != FEATURES_VERSION:
                raise ModelError("The model uses features of a later release. Upgrade pulseid.")
            model = cls(
                Classifier.from_part(parts["classifier"]) if "classifier" in parts else None,
                IRelNet.from_part(parts["irelnet"]) if "irelnet" in parts else None,
                Gallery.from_part(parts["gallery"]),
                parts["training"].parts,
                root.meta["metrics"],
            )
        except (LookupError, TypeError, ValueError) as error:
            raise ModelError(f"The model file is malformed: {error!r}.") from error
        vars(model)["digest"] = container.stated_hash(data)
        return model

    def save(self, path: str | PathLike[str]) -> None:
        write_atomically(Path(path), self.to_bytes())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        try:
            limits.check_model_size(Path(path).stat().st_size)
            return cls.from_bytes(Path(path).read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read the model {path}: {error.strerror}.") from error
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from error

    @staticmethod
    @cache
    def starter() -> "Model":
        """The trained IRelNet, and no emitters."""
        return Model.load(STARTER_PATH)
