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

    def __len__(self) -> int:
        return len(self.chosen)

    def places(self) -> Sequence[int]:
        return range(len(self)) if self.kept is None else self.kept

    def take(self, places: Array) -> Records:
        kept = places.tolist()

        def some(values: Any) -> Any:
            return None if values is None else [values[at] for at in kept]

        return replace(
            self,
            kept=kept,
            ids=some(self.ids),
            probabilities=self.probabilities[places],
            chosen=self.chosen[places],
            refusals={new: self.refusals[at] for new, at in enumerate(kept) if at in self.refusals},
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
        ):
            return _encoder.encode_lines(self.encodable())
        columns = {"id": ids} | ({} if self.keys is None else {"key": keys})
        columns |= {"prediction": labels.gather(self.chosen), "probabilities": self._by_class()}
        if self.asked is not None:
            columns["probability"] = self._probability()
        written = io.BytesIO()
        pl.DataFrame(columns).write_ndjson(written)
        return written.getvalue()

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


def _as_column(values: pl.Series | Array | list[Any]) -> pl.Series:
    column = _one_type(values)
    if column is None:
        texts = (
            v if v is None or isinstance(v, str) else _encoder.encode(v).decode().strip('"')
            for v in values
        )
        column = pl.Series(list(texts))
    return column if column.dtype.is_integer() else column.cast(pl.String)
