"""A real Spark cluster on this machine: a master, and two executor processes."""

import os
import sys
import tempfile
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession

from .broker import maven_jars


def session(**settings):
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    os.environ |= {"SPARK_HOME": str(Path(pyspark.__file__).parent), "SPARK_SCALA_VERSION": "2.13"}
    os.environ["SPARK_WORKER_DIR"] = work = tempfile.mkdtemp(prefix="spark-")
    kafka = maven_jars("org.apache.spark", "spark-sql-kafka-0-10_2.13", pyspark.__version__)
    wanted = ("spark-sql-kafka", "spark-token-provider-kafka", "kafka-clients", "commons-pool2")
    builder = SparkSession.builder.master("local-cluster[2,1,2048]").config(map={
        "spark.jars": ",".join(str(jar) for jar in kafka.iterdir() if jar.name.startswith(wanted)),
        "spark.executor.memory": "2g",
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.warehouse.dir": work,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        **settings,
    })  # fmt: skip
    spark = builder.getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    return spark
