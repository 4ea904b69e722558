"""What a sink is handed: one record per event, held by column until a format asks for it."""

import functools
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from .batch import Array

_encoder = msgspec.json.Encoder(
    enc_hook=lambda value: value.item() if isinstance(value, np.generic) else str(value)
)
_WORTH_A_TABLE = 256  # records; below it, polars' cost per call outweighs its speed per row


class Refusal(NamedTuple):
    error: str
    details: dict[str, Any]  # more fields of the error record: the raw line, or a broker's offset
    payload: bytes | None = None  # a broker's message, for the dead-letter topic alone


class _Record(msgspec.Struct, gc=False):
    id: Any
    prediction: Any
    probabilities: Any


@functools.lru_cache(1)
def _shares(*names: str) -> Any:
    """A struct with a field for each class. None if a name would need escapes."""
    fields = {f"p{at}": name for at, name in enumerate(names)}
    try:
        return msgspec.defstruct("Shares", fields, rename=fields, gc=False)
    except ValueError:
        return None


@dataclass(slots=True)
class Records:
    ids: pl.Series | Array | list[Any]
    classes: list[Any]
    names: list[str]  # the classes as JSON keys
    probabilities: Array  # NaN for a class that was not learned yet
    chosen: Array  # each prediction's place in `classes`, or -1
    refusals: dict[int, Refusal] = field(default_factory=dict)
    keys: list[Any] | None = None
    asked: str | None = None  # the class whose probability gets a field of its own
    message_keys: list[bytes | None] | None = None
    kept: list[int] | None = None  # which messages these are for, if some only brought labels
    unused: dict[int, str] = field(
        default_factory=dict
    )  # why those labels came too late, by message
    fields: dict[str, Any] = field(default_factory=dict)  # the events' own columns
    reasons: dict[int, list[dict[str, Any]]] | None = None

    def __len__(self) -> int:
        return len(self.chosen)

    def places(self) -> Sequence[int]:
        return range(len(self)) if self.kept is None else self.kept

    def take(self, places: Array) -> Records:
        kept = places.tolist()

        def some(values: Any) -> Any:
            if isinstance(values, pl.Series) and values.dtype != pl.Object:
                return values.gather(places)
            return None if values is None else list(map(values.__getitem__, kept))

        def renumbered[T](by_place: dict[int, T]) -> dict[int, T]:
            return dict(
                zip(
                    np.searchsorted(places, list(by_place)).tolist(), by_place.values(), strict=True
                )
            )

        return replace(
            self,
            kept=kept,
            ids=some(self.ids),
            probabilities=self.probabilities[places],
            chosen=self.chosen[places],
            refusals=renumbered(self.refusals),
            reasons=self.reasons and renumbered(self.reasons),
            fields={name: some(values) for name, values in self.fields.items()},
            keys=some(self.keys),
            message_keys=some(self.message_keys),
        )

    def _id_list(self) -> list[Any]:
        ids = self.ids.to_list() if isinstance(self.ids, pl.Series) else self.ids
        return ids if isinstance(ids, list) else ids.tolist()

    def encodable(self) -> list[Any]:
        """What msgspec encodes as it would `dicts()`. Structs are far quicker to make."""
        is_usual = self.names and self.keys is None and self.asked is None and not self.refusals
        if (
            not is_usual
            or self.fields
            or np.isnan(self.probabilities).any()
            or not (shares := _shares(*self.names))
        ):
            return self.dicts()
        predictions = map(self.classes.__getitem__, self.chosen.tolist())
        return list(
            map(
                _Record,
                self._id_list(),
                predictions,
                map(shares, *self.probabilities.T.tolist(), strict=False),
                strict=False,
            )
        )

    def dicts(self) -> list[dict[str, Any]]:
        ids = self._id_list()
        labels, names, rows = [*self.classes, None], self.names, self.probabilities.tolist()
        if np.isnan(self.probabilities).any():
            shares = [{n: p for n, p in zip(names, row, strict=True) if p == p} for row in rows]
        else:
            shares = [dict(zip(names, row)) for row in rows]  # noqa: B905 (strict is slow)
        columns = zip(ids, self.chosen.tolist(), shares, strict=True)
        records = [{"id": i, "prediction": labels[c], "probabilities": p} for i, c, p in columns]
        if self.keys is not None:
            records = [
                {"id": r["id"], "key": k} | r for r, k in zip(records, self.keys, strict=True)
            ]
        if self.asked is not None:
            for record, share in zip(records, shares, strict=True):
                record["probability"] = share.get(self.asked, 0.0) if share else None
        columns_kept = (
            v.to_list() if isinstance(v, pl.Series) else v for v in self.fields.values()
        )
        for record, values in zip(records, zip(*columns_kept, strict=True), strict=False):
            record["fields"] = dict(zip(self.fields, values, strict=True))
        for at, reasons in (self.reasons or {}).items():
            records[at]["reasons"] = reasons
        for at, refusal in self.refusals.items():
            records[at] = {"id": ids[at], "error": refusal.error, **refusal.details}
        return records

    def json_lines(self) -> bytes:
        ids = _one_type(self.ids)
        keys, labels = _one_type(self.keys or []), _one_type(self.classes)
        if (
            len(self) < _WORTH_A_TABLE
            or self.refusals
            or ids is None
            or keys is None
            or labels is None
            or not self.names
            or np.isnan(self.probabilities).any()
            or not all(map(_is_plain_column, self.fields.values()))
        ):
            return _encoder.encode_lines(self.encodable())
        columns = {"id": ids} | ({} if self.keys is None else {"key": keys})
        columns |= {"prediction": labels.gather(self.chosen), "probabilities": self._by_class()}
        if self.asked is not None:
            columns["probability"] = self._probability()
        if self.fields:
            columns["fields"] = pl.DataFrame(self.fields).to_struct()
        written = io.BytesIO()
        pl.DataFrame(columns).write_ndjson(written)
        return self._with_reasons(written.getvalue()) if self.reasons else written.getvalue()

    def _with_reasons(self, lines: bytes) -> bytes:
        """Few records have them, so they are put in before the closing brace of those lines."""
        ends, pieces, done = (
            np.flatnonzero(np.frombuffer(lines, np.uint8) == 10) - 1,
            list[bytes](),
            0,
        )
        for at, reasons in (self.reasons or {}).items():
            pieces += (lines[done : ends[at]], b',"reasons":', _encoder.encode(reasons))
            done = ends[at]
        return b"".join([*pieces, lines[done:]])

    def table(self, as_text: Callable[[pl.Series], pl.Series]) -> pl.DataFrame:
        """Fixed columns, since classes may appear at any time: `probabilities` is JSON text.

        `as_text` is given each column of users' own values, which are strings or whole numbers.
        """
        if self.names and not np.isnan(self.probabilities).any():
            shares = self._by_class().struct.json_encode()
        else:
            texts = [
                _encoder.encode(r["probabilities"]) if "probabilities" in r else None
                for r in self.dicts()
            ]
            shares = pl.Series(texts, dtype=pl.Binary).cast(pl.String)
        columns = {"id": as_text(_as_column(self.ids))}
        if self.keys is not None:
            columns["key"] = as_text(_as_column(self.keys))
        columns["prediction"] = as_text(pl.Series([*self.names, None], dtype=pl.String)).gather(
            self.chosen
        )
        columns |= {"probability": self._probability(), "probabilities": shares}
        at = sorted(self.refusals)
        errors: dict[str, list[Any]] = {
            "error": [self.refusals[i].error for i in at],
            "raw": [self.refusals[i].details.get("raw") for i in at],
        }
        for name, values in errors.items():
            column = pl.repeat(None, len(self), dtype=pl.String, eager=True)
            columns[name] = (
                column.scatter(at, as_text(pl.Series(values, dtype=pl.String))) if at else column
            )
        if self.reasons is not None:
            texts = [_encoder.encode(reasons) for reasons in self.reasons.values()]
            columns["reasons"] = pl.repeat(None, len(self), dtype=pl.String, eager=True).scatter(
                list(self.reasons), pl.Series(texts, dtype=pl.Binary).cast(pl.String)
            )
        for name, values in self.fields.items():
            heading = as_text(pl.Series([f"fields.{name}" if name in columns else name])).item()
            columns[heading] = as_text(_as_column(values))
        return pl.DataFrame(columns)

    def _by_class(self) -> pl.Series:
        return pl.DataFrame(dict(zip(self.names, self.probabilities.T, strict=True))).to_struct()

    def _probability(self) -> pl.Series:
        """Of the class asked for, or else of the predicted one."""
        values = np.zeros(len(self))
        if self.asked in self.names:
            values = np.fmax(self.probabilities[:, self.names.index(self.asked)], 0)
        elif self.asked is None and self.names:
            values = self.probabilities[np.arange(len(self)), self.chosen]
        return pl.Series(np.where(self.chosen < 0, np.nan, values), nan_to_null=True)


def _one_type(values: pl.Series | Array | list[Any]) -> pl.Series | None:
    """The values as a column, if that keeps them exactly."""
    if not isinstance(values, list):
        column = pl.Series(values)
        return column if column.dtype == pl.String or column.dtype.is_integer() else None
    kinds = set(map(type, values))
    if kinds <= {str} or kinds == {bool} or (kinds == {int} and max(map(abs, values)) < 2**63):
        return pl.Series(values)
    return None


def _is_plain_column(values: Any) -> bool:
    """Whether polars writes its values as msgspec would."""
    dtype = getattr(values, "dtype", None)
    return dtype is not None and (
        dtype in (pl.String, pl.Boolean, pl.Float64) or dtype.is_integer()
    )


def _as_column(values: pl.Series | Array | list[Any]) -> pl.Series:
    column = _one_type(values)
    if column is None:
        texts = (
            v if v is None or isinstance(v, str) else _encoder.encode(v).decode().strip('"')
            for v in values
        )
        column = pl.Series(list(texts))
    return column if column.dtype.is_integer() else column.cast(pl.String)
