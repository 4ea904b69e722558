"""A real Apache Kafka broker on loopback, from its own jars on Maven Central."""

import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import filelock
import platformdirs
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from .processes import free_port

VERSION = "4.4.0"
USER, PASSWORD = "streamnb", "correct-horse"
_POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>local</groupId><artifactId>jars</artifactId><version>1</version>
<prerequisites><maven>3.10</maven></prerequisites>
<properties><maven.compiler.release>25</maven.compiler.release></properties>
<dependencies><dependency>
<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>
</dependency></dependencies></project>"""


def missing_tool():
    return next((tool for tool in ("java", "mvn") if not shutil.which(tool)), None)


def maven_jars(group, artifact, version):
    """A cached folder with an artifact and all that it needs."""
    folder = Path(
        platformdirs.user_cache_dir("streamnb", ensure_exists=True), f"{artifact}-{version}"
    )
    with filelock.FileLock(f"{folder}.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as work:
                Path(work, "pom.xml").write_text(_POM.format(group, artifact, version))
                copy = ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=libs"]
                subprocess.run(copy, cwd=work, check=True)
                Path(work, "libs").rename(folder)
    return folder


class Broker:
    """`servers` is open to all. `secure_servers` wants TLS, by `ca_file`, and a login."""

    def __init__(self, folder):
        self.folder, self.ca_file = Path(folder), Path(folder, "ca.pem")
        self.port, secure, controller = free_port(), free_port(), free_port()
        self.servers, self.secure_servers = f"127.0.0.1:{self.port}", f"127.0.0.1:{secure}"
        self.oauth_servers = f"127.0.0.1:{free_port()}"
        self._make_certificate()
        open_listeners = f"PLAINTEXT://{self.servers},SASL_SSL://{self.secure_servers}"
        open_listeners += f",OAUTH://{self.oauth_servers}"
        oauth = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
        login = "org.apache.kafka.common.security.plain.PlainLoginModule required"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "listeners": f"{open_listeners},CONTROLLER://127.0.0.1:{controller}",
            "advertised.listeners": f"{open_listeners},CONTROLLER://127.0.0.1:{controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.bootstrap.servers": f"127.0.0.1:{controller}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT,"
            "OAUTH:SASL_PLAINTEXT",
            # It takes unsigned tokens until they expire, and then wants another.
            "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
            "listener.name.oauth.oauthbearer.sasl.jaas.config": f'{oauth} unsecuredLoginStringClaim_sub="broker";',
            "listener.name.oauth.oauthbearer.connections.max.reauth.ms": 3_600_000,
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{login} user_{USER}="{PASSWORD}";',
            "ssl.keystore.location": self.folder / "broker.p12",
            "ssl.keystore.password": PASSWORD,
            "log.dirs": self.folder / "data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
        }
        self.config = self.folder / "server.properties"
        self.config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        jars = maven_jars("org.apache.kafka", "kafka_2.13", VERSION)
        self._java = ["java", "-Xmx1g", "-XX:+UseSerialGC", "-cp", f"{jars}/*"]
        storage = ["format", "--standalone", "-t", "c3RyZWFtbmItYnJva2VyIQ", "-c", self.config]
        subprocess.run(
            [*self._java, "kafka.tools.StorageTool", *storage], check=True, capture_output=True
        )

    def _make_certificate(self):
        keytool = [Path(shutil.which("java")).resolve().with_name("keytool"), "-alias", "broker"]
        store = ["-keystore", self.folder / "broker.p12", "-storepass", PASSWORD]
        pair = [
            "-genkeypair",
            "-keyalg",
            "EC",
            "-dname",
            "CN=localhost",
            "-ext",
            "san=ip:127.0.0.1",
        ]
        for action in pair, ["-exportcert", "-rfc", "-file", self.ca_file]:
            subprocess.run([*keytool, *action, *store], check=True, capture_output=True)

    def start(self):
        with (self.folder / "broker.log").open("a") as log:
            self.process = subprocess.Popen(
                [*self._java, "kafka.Kafka", self.config], stdout=log, stderr=log
            )
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return KafkaAdminClient(bootstrap_servers=self.servers).close()
            time.sleep(0.1)
        raise RuntimeError((self.folder / "broker.log").read_text())

    def move(self):
        """Come back at another address."""
        self.stop()
        old, self.port = self.servers, free_port()
        self.servers = f"127.0.0.1:{self.port}"
        self.config.write_text(self.config.read_text().replace(old, self.servers))
        self.start()

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def url(self, topic):
        return f"kafka://{self.servers}/{topic}"

    def admin(self):
        return KafkaAdminClient(bootstrap_servers=self.servers)

    def create(self, topic, partitions=1, **more):
        with self.admin() as admin:
            wanted = {"num_partitions": partitions, "replication_factor": 1, **more}
            admin.create_topics({topic: wanted}, wait_for_metadata=True)

    def produce(self, topic, values, keys=None, partitions=1, **options):
        """Message i goes to partition i modulo `partitions`."""
        with KafkaProducer(bootstrap_servers=self.servers, linger_ms=20, **options) as producer:
            if transactional := "transactional_id" in options:
                producer.init_transactions()
                producer.begin_transaction()
            sent = [
                producer.send(topic, v, keys and keys[i], partition=i % partitions)
                for i, v in enumerate(values)
            ]
            producer.flush()
            assert all(future.succeeded() for future in sent)
            if transactional:
                producer.commit_transaction()

    def read(self, topic):
        """Every committed message that the topic has now."""
        options = {
            "isolation_level": "read_committed",
            "max_poll_records": 10_000,
            "fetch_max_wait_ms": 20,
        }
        with KafkaConsumer(
            bootstrap_servers=self.servers, allow_auto_create_topics=False, **options
        ) as consumer:
            if topic not in consumer.topics():
                return []
            partitions = [TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)]
            consumer.assign(partitions)
            consumer.seek_to_beginning()
            ends, messages = consumer.end_offsets(partitions), []
            while any(consumer.position(partition) < end for partition, end in ends.items()):
                messages += (message for some in consumer.poll(50).values() for message in some)
            return messages
