"""BigQuery's dialect, executed in this process by ZetaSQL, Google's reference for that language."""

import ctypes
import datetime as dt
import platform
from contextlib import AbstractContextManager
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import polars as pl

# Only what BigQuery itself has is turned on, so that a query which leans on more is refused.
_FEATURES = """
ANALYTIC_FUNCTIONS NUMERIC_TYPE BIGNUMERIC_TYPE WITH_ON_SUBQUERY SELECT_STAR_EXCEPT_REPLACE
ORDER_BY_IN_AGGREGATE LIMIT_IN_AGGREGATE NULL_HANDLING_MODIFIER_IN_ANALYTIC CIVIL_TIME QUALIFY
NULL_HANDLING_MODIFIER_IN_AGGREGATE SAFE_FUNCTION_CALL NULLS_FIRST_LAST_IN_ORDER_BY IS_DISTINCT
DATE_TIME_CONSTRUCTORS DATE_ARITHMETICS ADDITIONAL_STRING_FUNCTIONS EXTENDED_DATE_TIME_SIGNATURES
BARE_ARRAY_ACCESS INTERVAL_TYPE ALIASES_FOR_STRING_AND_DATE_FUNCTIONS CONCAT_MIXED_TYPES
"""
# BigQuery has no float32, so such a column is loaded as it prints.
_TYPES = {pl.Float64: "double", pl.Float32: "double", pl.String: "string", pl.Boolean: "bool"}
_TYPES |= {pl.Date: "date", pl.Time: "time"}
_EPOCH = dt.date(1970, 1, 1)
_CLOCK_BITS = {"year": 14, "month": 4, "day": 5, "hour": 5, "minute": 6, "second": 6}


@cache
def _service():
    """Start ZetaSQL, which comes as 28 MB of WebAssembly that must first be compiled.

    Wasmtime's baseline compiler is several times quicker than its default one, and its cache
    spares later sessions even that.
    """
    import wasmtime
    from zetasql.core import wasm_client
    from zetasql.wasi import get_wasm_path

    config = wasmtime.Config()
    config.cache = config.wasm_threads = True
    if platform.machine() == "x86_64":
        wasmtime._ffi.wasmtime_config_strategy_set(config.ptr(), 2)
    with patch.object(wasm_client, "Config", lambda: config):
        client = wasm_client.WasmClient(str(get_wasm_path()))
    # The package's own methods copy one byte at a time. A shared memory never moves.
    start = ctypes.cast(client.memory.data_ptr(), ctypes.c_void_p).value
    client.write_bytes = lambda at, data: ctypes.memmove(start + at, data, len(data))
    client.read_bytes = lambda at, size: ctypes.string_at(start + at, size)
    return client


class ZetaSqlConnection(AbstractContextManager):
    """As much of a database connection as `Database` uses."""

    def __init__(self, zone):
        from zetasql.wasi._pb2.zetasql.local_service import local_service_pb2
        from zetasql.wasi._pb2.zetasql.public import options_pb2

        self._messages, self._tables = local_service_pb2, {}
        self._blank = local_service_pb2.EvaluateQueryRequest()
        self._blank.options.default_timezone = zone
        language = self._blank.options.language_options
        language.product_mode = options_pb2.PRODUCT_EXTERNAL
        language.enabled_language_features.extend(f"FEATURE_{name}" for name in _FEATURES.split())
        self._blank.simple_catalog.builtin_function_options.language_options.CopyFrom(language)

    def __exit__(self, *_):
        """The service is shared, and ends with the process."""

    def load(self, frame, table):
        part = self._tables[table] = self._messages.EvaluateQueryRequest()
        described = part.simple_catalog.table.add(name=table)
        frame = frame.with_columns(pl.col(pl.Float32).cast(pl.String).cast(pl.Float64))
        frame = frame.with_columns(pl.col(pl.Duration).to_physical())  # as Parquet stores it
        kinds = list(map(_kind, frame.dtypes))
        for name, kind in zip(frame.columns, kinds, strict=True):
            described.column.add(name=name).type.type_kind = f"TYPE_{kind.upper()}"
        rows = part.table_content[table].table_data.row
        for values in frame.iter_rows():
            cells = rows.add().cell
            for kind, value in zip(kinds, values, strict=True):
                _encode(cells.add(), kind, value)

    def execute(self, query):
        request = self._messages.EvaluateQueryRequest(sql=query)
        request.MergeFrom(self._blank)
        for table, part in self._tables.items():
            if f"`{table}`" in query:
                request.MergeFrom(part)
        response = _service().call_grpc_func(
            "ZetaSqlLocalService_EvaluateQuery", request, self._messages.EvaluateQueryResponse
        )
        rows = [tuple(map(_decode, row.cell)) for row in response.content.table_data.row]
        return SimpleNamespace(fetchall=lambda: rows)


def _kind(dtype):
    if dtype == pl.Datetime:
        return "timestamp" if dtype.time_zone else "datetime"
    if dtype.is_integer():
        return "int64"
    return _TYPES[dtype.base_type()]


def _encode(cell, kind, value):
    if value is None:
        return
    if kind == "timestamp":
        cell.timestamp_value.FromDatetime(value)
    elif kind == "datetime":
        packed = 0
        for field, bits in _CLOCK_BITS.items():
            packed = packed << bits | getattr(value, field)
        cell.datetime_value.bit_field_datetime_seconds = packed
        cell.datetime_value.nanos = 1000 * value.microsecond
    elif kind == "time":
        cell.time_value = (value.hour << 12 | value.minute << 6 | value.second) << 30
        cell.time_value |= 1000 * value.microsecond
    else:
        setattr(cell, f"{kind}_value", (value - _EPOCH).days if kind == "date" else value)


def _decode(cell):
    field = cell.WhichOneof("value")
    value = field and getattr(cell, field)
    match field:
        case "array_value":
            return list(map(_decode, value.element))
        case "date_value":
            return _EPOCH + dt.timedelta(value)
        case "timestamp_value":
            return value.ToDatetime(dt.UTC)
        case "datetime_value":
            packed, fields = value.bit_field_datetime_seconds, {}
            for name, bits in reversed(_CLOCK_BITS.items()):
                packed, fields[name] = divmod(packed, 2**bits)
            return dt.datetime(**fields, microsecond=value.nanos // 1000)
    return value
