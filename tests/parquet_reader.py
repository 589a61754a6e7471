"""Print Parquet files as JSON, as one reader sees them: parquet_reader.py READER FILE...

It runs in environments that hold nothing but the readers.
"""

import json
import sys


def by_pyarrow(path):
    import pyarrow.parquet

    return pyarrow.parquet.read_table(path).to_pydict()


def by_duckdb(path):
    import duckdb

    table = duckdb.read_parquet(path)
    return dict(zip(table.columns, zip(*table.fetchall(), strict=True), strict=True))


def by_polars(path):
    import polars

    return polars.read_parquet(path).to_dict(as_series=False)


def by_pyspark(path):
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    builder = builder.config("spark.driver.bindAddress", "127.0.0.1").config("spark.driver.host", "127.0.0.1")
    table = builder.getOrCreate().read.parquet(path)
    rows = [row.asDict(recursive=True) for row in table.collect()]
    return {name: [row[name] for row in rows] for name in table.columns}


if __name__ == "__main__":
    reader, *paths = sys.argv[1:]
    tables = [globals()[f"by_{reader}"](path) for path in paths]
    print(json.dumps({"version": sys.modules[reader].__version__, "tables": tables}))
