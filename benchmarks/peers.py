"""How each peer is set up and timed."""

import csv
import functools
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

import platformdirs
import polars as pl
from river import compose, feature_extraction, forest, naive_bayes, preprocessing

CACHE = platformdirs.user_cache_path("streamnb", ensure_exists=True)
MOA_FOREST = "(meta.AdaptiveRandomForest -s 10 -j 1)"


@functools.cache
def vowpal_wabbit() -> tuple[Any, ...]:
    """Its command, up to the file. It has no wheel for our Python, so it gets an older one."""
    python = CACHE / "vowpal-wabbit/bin/python"
    if not python.exists():
        subprocess.run(["python3.14", "-m", "venv", python.parents[1]], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "vowpalwabbit"], check=True)
    return python, "-m", "vowpalwabbit", "--loss_function", "logistic", "--binary", "--quiet", "-d"


def vowpal_lines(table: pl.DataFrame) -> pl.DataFrame:
    features = [pl.format(f"{name}:{{}}", name) for name in table.columns[:-1]]
    return table.select(
        pl.concat_str(pl.col("label") * 2 - 1, pl.lit("|"), *features, separator=" ")
    )


def write_arff(table: pl.DataFrame, path: Path) -> None:
    table = table.with_columns(pl.col("label").cast(pl.String))
    header = ["@relation stream"]
    for column in table:
        values = column.dtype == pl.String and ",".join(
            column.drop_nulls().unique(maintain_order=True)
        )
        header.append(f"@attribute {column.name} " + (f"{{{values}}}" if values else "numeric"))
    with path.open("w") as file:
        print(*header, "@data", sep="\n", file=file, flush=True)
        table.write_csv(file, include_header=False, null_value="?")


@functools.cache
def moa_jar() -> Path:
    """MOA comes inside the capymoa wheel."""
    folder = CACHE / "moa"
    if not (folder / "moa.jar").exists():
        download = ["download", "--quiet", "--no-deps", "--dest", str(folder), "capymoa==0.15.1"]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            name = next(name for name in wheel.namelist() if name.endswith("moa.jar"))
            (folder / "moa.jar").write_bytes(wheel.read(name))
    return folder / "moa.jar"


def moa_seconds(learner: str, table: pl.DataFrame, folder: Path) -> float:
    """By MOA's own clock, which leaves out the start of Java and takes in reading the file."""
    write_arff(table, folder / "moa.arff")
    task = (
        f"EvaluatePrequential -l {learner} -s (ArffFileStream -f {folder / 'moa.arff'}) "
        "-e BasicClassificationPerformanceEvaluator -i -1 -f 100000000"
    )
    command = ["java", "-cp", str(moa_jar()), "moa.DoTask", task]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    *_, last = csv.DictReader(output.strip().splitlines())
    return float(last["evaluation time (cpu seconds)"])


def river_forest(table: pl.DataFrame) -> Any:
    nominal = [column.name for column in table.drop("label") if column.dtype == pl.String]
    return forest.ARFClassifier(seed=1, nominal_attributes=nominal or None)


def river_mixed_bayes() -> Any:
    """River has no mixed naive Bayes. This is the fastest pipeline that takes both kinds."""
    categories = compose.SelectType(str) | preprocessing.OneHotEncoder(drop_zeros=True)
    return (compose.SelectType(int, float) + categories) | naive_bayes.MultinomialNB()


def river_text_bayes() -> Any:
    return feature_extraction.BagOfWords(on="text") | naive_bayes.MultinomialNB()
