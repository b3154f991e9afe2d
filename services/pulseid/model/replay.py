"""The labelled rows that a model keeps: to replay in later training, and to be judged on."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pulseid.core.arrays import Bools, Int32s, Int64s
from pulseid.core.columns import Columns
from pulseid.core.errors import ModelError
from pulseid.core.features import MISSING, Category, FeatureTable
from pulseid.core.parts import Part
from pulseid.model.classifier import Classifier
from pulseid.model.stored import MALFORMED, require, tensor

TRAIN, VALIDATE, HELD_OUT = range(3)


@dataclass(frozen=True, eq=False)
class Replay(Columns):
    """Rows hold class numbers and no names, so renaming an emitter leaves them right.

    `key` recognises a row that is given again. Rows of one `group` are not independent of each
    other. `fresh` marks those that the latest training added.
    """

    key: Int64s
    group: Int64s
    number: Int32s
    role: Int32s
    fresh: Bools
    table: FeatureTable

    def labels(self, classifier: Classifier) -> Category:
        """The present name of each row's class; missing where the class was removed."""
        named = Category.of(classifier.classes)
        return Category(named.codes[self.number], named.levels)

    def to_part(self) -> Part:
        categories = self.table.categories.values()
        tensors: dict[str, Any] = {
            "key": self.key,
            "group": self.group,
            "number": self.number,
            "role": self.role,
            "fresh": self.fresh.astype(np.uint8),
            "numbers": np.array([*self.table.numbers.values()], np.float64).reshape(-1, len(self)),
            "codes": np.array([c.codes for c in categories], np.int32).reshape(-1, len(self)),
        }
        return Part({"levels": [list(column.levels) for column in categories]}, tensors)

    @classmethod
    def from_training(cls, training: Part, classifier: Classifier) -> Self:
        """The rows in a classifier's training part, but for those of removed classes."""
        try:
            part = training.parts["replay"]
            key = tensor(part, "key", np.int64, None)
            group = tensor(part, "group", np.int64, len(key))
            number, role = (tensor(part, name, np.int32, len(key)) for name in ("number", "role"))
            fresh = tensor(part, "fresh", np.uint8, len(key)).astype(bool)
            numbers = part.tensors["numbers"].astype(np.float64)
            codes = tensor(part, "codes", np.int32, None, len(key))
            levels = [tuple(map(str, each)) for each in part.meta["levels"]]
            columns = [Category(*column) for column in zip(codes, levels, strict=True)]
            table = FeatureTable(
                dict(zip(classifier.numbers, numbers, strict=True)),
                dict(zip(classifier.categories, columns, strict=True)),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(MALFORMED) from error
        require(numbers.shape[1:] == key.shape and np.isin(role, (TRAIN, VALIDATE, HELD_OUT)).all())
        require(((number >= 0) & (number < len(classifier.classes))).all())
        require(all(((c.codes >= MISSING) & (c.codes < len(c.levels))).all() for c in columns))
        rows = cls(key, group, number, role, fresh, table)
        return rows[rows.labels(classifier).codes != MISSING]
