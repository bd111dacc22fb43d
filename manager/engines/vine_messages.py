"""What the TaskVine engine and its `vine_process` say to each other."""

from dataclasses import dataclass, field
from enum import StrEnum

from flowdc.protocol.codec import Codec

LOCAL_FEATURE = "flowdc-local"  # of the workers that --local-workers starts
ENVIRONMENT_FEATURE = "flowdc-environment"  # of those that have unpacked it from a shared disk
JOB_LABEL = "flowdc-job-"  # a job's worker gives this and the job's id as its operating system


@dataclass(frozen=True)
class Setup:
    ports: list[int]  # to listen on the first that is free
    run_info: str
    password_file: str
    key_and_certificate: list[str] | None
    worker_timeout: float
    local_workers: int
    code: str

    @property
    def reply_timeout(self) -> float:
        """How long a worker may keep TaskVine, and so all other workers, waiting."""
        return max(5.0, self.worker_timeout)


@dataclass(frozen=True)
class Submission:
    task: str
    config: str = field(repr=False)
    partition: str
    outputs: dict[str, str]  # from names in the sandbox to paths here
    watched: str | None  # the output that is streamed back
    command: str
    environment: str | None
    feature: str | None  # that its worker must have
    worker: str | None  # the only one that may take it
    cores: int
    memory_mb: int
    disk_mb: int
    # Inputs that all tasks share, and that a worker is sent once. Like `outputs`, by name.
    cached_inputs: dict[str, str] = field(default_factory=dict)
    gpus: int = 0


@dataclass(frozen=True)
class Cancel:
    task: str


@dataclass(frozen=True)
class SetAside:
    worker: str
    seconds: float


@dataclass(frozen=True)
class Listening:
    port: int | None  # None if the port is taken
    version: str  # of TaskVine


@dataclass(frozen=True)
class WorkerStats:
    cores: int
    memory_mb: int
    disk_mb: int
    is_set_aside: bool
    job: str | None = None  # its id, if --batch submitted it
    has_environment: bool = False
    gpus: int = 0


@dataclass(frozen=True)
class ClusterStats:
    workers: dict[str, WorkerStats]
    waiting: int  # tasks
    running: int


class RejectionCause(StrEnum):
    VERSION = "version"
    PASSWORD = "password"
    SSL = "ssl"


@dataclass(frozen=True)
class Rejection:
    address: str
    cause: RejectionCause


@dataclass(frozen=True)
class Placed:
    task: str
    worker: str | None  # None if it has lost its worker


@dataclass(frozen=True)
class Ended:
    task: str
    result: str
    exit_code: int


ToVine = Setup | Submission | Cancel | SetAside
FromVine = Listening | ClusterStats | Rejection | Placed | Ended

TO_VINE = Codec[ToVine](ToVine)
FROM_VINE = Codec[FromVine](FromVine)
