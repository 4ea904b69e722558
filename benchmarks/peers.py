"""How each peer is set up and timed."""

import csv
import functools
import io
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path
from typing import Any

import platformdirs
import polars as pl
from river import compose, feature_extraction, forest, linear_model, naive_bayes, preprocessing

from .common import Usage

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
    """Strings are categories, except in a column named `text`. The label is 0 or 1."""
    cells = [
        pl.col("text")
        if c.name == "text"
        else pl.format(c.name + ("={}" if c.dtype == pl.String else ":{}"), c.name)
        for c in table.drop("label")
    ]
    label = pl.col("label") * 2 - 1
    return table.select(pl.concat_str(label, pl.lit("|"), *cells, separator=" ", ignore_nulls=True))


@functools.cache
def last_release() -> dict[str, str]:
    """The environment in which `python -P -m streamnb` is release 0.2.0, from the git history."""
    folder = CACHE / "release"
    if not folder.exists():
        archive = subprocess.run(["git", "archive", "65b54a2"], check=True, capture_output=True)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder)
    return {"PYTHONPATH": f"{folder}:{folder / 'connectors'}", "PYTHONSAFEPATH": "1"}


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


def moa(learner: str, arff: Path, delay: int = 0) -> dict[str, str]:
    """The last line of MOA's own test-then-train report."""
    task = f"EvaluatePrequentialDelayed -k {delay} -p 0" if delay else "EvaluatePrequential"
    task += f" -l {learner} -s (ArffFileStream -f {arff})"
    task += " -e BasicClassificationPerformanceEvaluator -i -1 -f 100000000"
    command = ["java", "-cp", str(moa_jar()), "moa.DoTask", task]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    *_, last = csv.DictReader(output.strip().splitlines())
    return last


def moa_usage(learner: str, table: pl.DataFrame, folder: Path) -> Usage:
    """By MOA's own clock, less the time of a run that only reads the file and counts its labels."""
    write_arff(table, arff := folder / "moa.arff")
    whole, reading = (
        float(moa(each, arff)["evaluation time (cpu seconds)"])
        for each in (learner, "functions.MajorityClass")
    )
    return Usage(whole - reading, whole - reading)


def river_forest(table: pl.DataFrame) -> Any:
    nominal = [column.name for column in table.drop("label") if column.dtype == pl.String]
    return forest.ARFClassifier(seed=1, nominal_attributes=nominal or None)


def river_mixed_bayes() -> Any:
    """River has no mixed naive Bayes. This is the fastest pipeline that takes both kinds."""
    categories = compose.SelectType(str) | preprocessing.OneHotEncoder(drop_zeros=True)
    return (compose.SelectType(int, float) + categories) | naive_bayes.MultinomialNB()


def river_softmax() -> Any:
    numbers = compose.SelectType(int, float) | preprocessing.StandardScaler()
    categories = compose.SelectType(str) | preprocessing.OneHotEncoder(drop_zeros=True)
    return (numbers + categories) | linear_model.SoftmaxRegression()


def river_text_bayes() -> Any:
    return feature_extraction.BagOfWords(on="text") | naive_bayes.MultinomialNB()
