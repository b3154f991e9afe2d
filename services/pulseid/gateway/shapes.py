"""Schemas and examples of the identifying routes, whose bodies bypass FastAPI's models."""

from pulseid.core.features import STANDARD_CATEGORIES, STANDARD_NUMBERS
from pulseid.gateway.encoding import Json


def _is(*types: str, about: str = "") -> Json:
    return {"type": list(types)} | ({"description": about} if about else {})


def _list(item: Json, about: str = "") -> Json:
    return _is("array", about=about) | {"items": item}


def _object(required: Json, optional: Json | None = None) -> Json:
    properties = required | (optional or {})
    return {"type": "object", "properties": properties, "required": list(required)}


def _table_content(key: str, row: Json, optional: Json, rows: list[Json]) -> Json:
    """The same rows as CSV, as JSON rows and as JSON columns."""
    as_columns = [{name: _list(cell) for name, cell in part.items()} for part in (row, optional)]
    schema = _object({key: {"anyOf": [_list(_object(row, optional)), _object(*as_columns)]}})
    columns = {name: [each[name] for each in rows] for name in rows[0]}
    lines = [list(rows[0]), *(list(each.values()) for each in rows)]
    text = "".join(",".join(map(str, line)) + "\n" for line in lines)
    return {
        "application/json": {
            "schema": schema,
            "examples": {"columns": {"value": {key: columns}}, "rows": {"value": {key: rows}}},
        },
        "text/csv": {"schema": {"type": "string"}, "examples": {"csv": {"value": text}}},
    }


_NUMBER, _INTEGER, _TEXT = _is("number"), _is("integer"), _is("string")
_MEASURED, _NAME = _is("number", "null"), _is("string", "null")
_TRAIN_OF_PULSE = _list(_is("integer", "null"), "Each pulse's train, and null for a stray.")
_MODEL = _is("integer", about="The version that gave the whole answer.")
_NOTES = _list(_TEXT, "What was assumed or left out in reading the body.")

PULSES = _table_content(
    "pulses",
    dict.fromkeys(["toa_us", "rf_mhz", "pw_us"], _NUMBER),
    dict.fromkeys(["amplitude_db", "aoa_deg"], _MEASURED),
    [{"toa_us": 500 * k, "rf_mhz": 9410, "pw_us": 1.2} for k in range(12)],
)
_FEATURE_VALUES = [9409, 9410, 9411, 499.9, 500, 500.1, 1.15, 1.2, 1.25]
FEATURES = _table_content(
    "rows",
    dict.fromkeys(STANDARD_NUMBERS, _MEASURED) | dict.fromkeys(STANDARD_CATEGORIES, _NAME),
    {},
    [
        dict(zip(STANDARD_NUMBERS, _FEATURE_VALUES, strict=True))
        | dict.fromkeys(STANDARD_CATEGORIES, "fixed")
    ],
)

_TRAIN = _object(
    {
        "train": _is("integer", about="From 1, within the stream."),
        "id": _is("string", about="Unique everywhere; see /v1/trains/{id}."),
        "label": _is("string", about="An emitter's name, or `unknown`."),
        "best_match": _NAME,
        "confidence": _is("number", about="The probability that `best_match` is right."),
        "pulses": _INTEGER,
        "pri_type": _NAME,
        "recognizer": _TEXT,
    }
    | dict.fromkeys(["rf_mhz", "pw_us", "pri_us", "first_seen_us", "last_seen_us"], _MEASURED)
    | dict.fromkeys(["duty_cycle", "amplitude_db", "aoa_deg", "bandwidth_mhz"], _MEASURED)
)
_CARRIER = dict.fromkeys(["rf_mhz", "first_seen_us", "last_seen_us", "amplitude_db"], _MEASURED)
TRAINS = _object(
    {
        "model": _MODEL,
        "stream": _is("string", about="It changes when a receiver's train numbers start again."),
        "trains": _list(_TRAIN, "Those that this request changed, each from its first pulse."),
        "merges": _list(_list(_INTEGER), "Pairs of an absorbed train and the one that is kept."),
        "carriers": _list(_object(_CARRIER), "Signals that were too long to be pulses."),
        "baseband": _is("boolean", about="Frequencies are offsets from an unknown tuning."),
        "notes": _NOTES,
    },
    {
        "pulse_train": _TRAIN_OF_PULSE,
        "pulses": _is("object", about="The pulses found in a recording, as columns."),
        "plot": _object(
            {"time_s": _list(_NUMBER), "rf_mhz": _list(_NUMBER), "train": _TRAIN_OF_PULSE}
        ),
    },
)
VERDICTS = _object(
    {
        "model": _MODEL,
        "label": _list(_TEXT, "For each row, an emitter's name or `unknown`."),
        "best_match": _list(_NAME),
        "confidence": _list(_NUMBER),
        "notes": _NOTES,
    }
)
EITHER = {"anyOf": [TRAINS, VERDICTS]}
IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A request repeated with the same key gets the same answer, and counts once.",
    "schema": {"type": "string"},
}
