"""One MLflow run, on a local SQLite file or on a server."""

import hashlib
import itertools
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relumen.bundle.monai_internals import get_running_config
from relumen.errors import RelumenError
from relumen.io.atomic import stage_files
from relumen.runtime import distributed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)
_SQLITE_PREFIX = "sqlite:///"
_RETRY_DELAY_S = 60
# With MLflow's defaults, each request to an unreachable server takes minutes.
_HTTP_RETRY_SETTINGS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}


class MlflowRun:
    """One run for all ranks.

    Args:
        experiment: The name of the MLflow experiment.
        output_dir: The directory for `mlflow.db` and the artifacts.
        tracking_uri: An MLflow server or database to use in place of `mlflow.db`.
        name: If given, the existing run of this name and `output_dir` is resumed.
        parent_id: The run to nest this one in.
    """

    def __init__(
        self,
        experiment: str,
        output_dir: str | Path,
        tracking_uri: str | None = None,
        name: str | None = None,
        parent_id: str | None = None,
    ) -> None:
        self.name = name
        self.parent_id = parent_id
        self.experiment = experiment
        self.tracking_uri = tracking_uri
        self.directory = Path(str(output_dir)).resolve()
        self.run_id = ""
        self.retry_time = 0.0
        self._logged_parameter_names: set[str] = set()

    @contextmanager
    def activate(self, name: str) -> Iterator[None]:
        """Open a run with the running config, and close it as finished, failed or killed."""
        with _configure_mlflow(), self._track_run(name):
            yield

    @contextmanager
    def _track_run(self, name: str) -> Iterator[None]:
        if distributed.is_main_process():
            self._open(name)
        # Only now do the others connect, since two that set up one file at once would clash.
        self.run_id = distributed.all_gather(self.run_id)[0]
        if not distributed.is_main_process():
            self._connect()
            yield
            return
        status = "FAILED"
        try:
            self._log_config()
            yield
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            self.retry_time = 0
            self._send(self.client.set_terminated, status)

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        from mlflow.entities import Metric

        now_ms = int(time.time() * 1000)
        entities = [Metric(name, value, now_ms, step) for name, value in metrics.items()]
        self._send(self.client.log_batch, entities)

    def log_figure(self, figure: "Figure", name: str) -> None:
        self._send(self.client.log_figure, figure, name)

    def log_file(self, path: Path, artifact_directory: str | None = None) -> None:
        self._send(self.client.log_artifact, str(path), artifact_directory)

    @property
    def _uri(self) -> str:
        return self.tracking_uri or _create_sqlite_uri(self.directory / "mlflow.db")

    def _connect(self) -> None:
        import mlflow.telemetry

        # MONAI may have imported MLflow, and so started its telemetry, before that was turned off.
        mlflow.telemetry.set_telemetry_client()
        self.client = mlflow.MlflowClient(self._uri)

    def _open(self, name: str) -> None:
        from filelock import FileLock
        from mlflow.exceptions import MlflowException
        from sqlalchemy import make_url
        from sqlalchemy.exc import SQLAlchemyError

        is_local = self._uri.startswith(_SQLITE_PREFIX)
        artifacts = (self.directory / "mlflow_artifacts").as_uri() if is_local else None
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            store = Path(make_url(self._uri).database or "") if is_local else None
            with FileLock(f"{store}.lock") if store else nullcontext():
                if store and not store.exists():
                    _create_store(store)
                self._connect()
                experiment_id = self._get_or_create_experiment(artifacts)
                self.run_id = self._start_run(experiment_id, self.name or name)
        except (MlflowException, SQLAlchemyError, OSError) as error:
            raise RelumenError(f"cannot start an MLflow run: {error}") from error

    def _get_or_create_experiment(self, artifact_location: str | None) -> str:
        """Return the experiment's ID. A deleted one keeps its name, so a number is appended."""
        numbered_names = (f"{self.experiment}_{number}" for number in itertools.count(2))
        name = self.experiment
        while experiment := self.client.get_experiment_by_name(name):
            if experiment.lifecycle_stage != "deleted":
                break
            name = next(numbered_names)
        if name != self.experiment:
            logger.warning("The MLflow experiment %s is deleted; using %s", self.experiment, name)
        if experiment:
            return str(experiment.experiment_id)
        return str(self.client.create_experiment(name, artifact_location))

    def _start_run(self, experiment_id: str, name: str) -> str:
        tags = {"mlflow.parentRunId": self.parent_id} if self.parent_id else {}
        if self.name:
            key = tags["relumen_key"] = hashlib.sha256(bytes(self.directory / name)).hexdigest()
            for run in self.client.search_runs([experiment_id], f"tags.relumen_key = '{key}'"):
                self.client.update_run(run.info.run_id, "RUNNING")
                self._logged_parameter_names = set(run.data.params)
                return str(run.info.run_id)
        return str(self.client.create_run(experiment_id, tags=tags, run_name=name).info.run_id)

    def _log_config(self) -> None:
        from mlflow.entities import Param

        config = get_running_config()
        # MLflow rejects a new value for a parameter, so a resumed run keeps its first values.
        parameters = [
            Param(name, str(value))
            for name, value in config.items()
            if not isinstance(value, dict | list) and name not in self._logged_parameter_names
        ]
        self._send(self.client.log_batch, params=parameters)
        self._send(self.client.log_dict, config, "config.json")

    def _send(self, call: Callable[..., object], *args: Any, **kwargs: Any) -> None:
        """Call the client. After a failure, calls are dropped for a while: each would block."""
        if time.monotonic() < self.retry_time:
            return
        try:
            call(self.run_id, *args, **kwargs)
        except Exception as error:  # of MLflow, its database, or its HTTP client
            self.retry_time = time.monotonic() + _RETRY_DELAY_S
            logger.warning("MLflow logging failed, and the run continues: %s", error)


@contextmanager
def _configure_mlflow() -> Iterator[None]:
    """Disable telemetry and long retries within the block. MLflow reads both from `os.environ`."""
    variables = {key: os.environ.get(key, value) for key, value in _HTTP_RETRY_SETTINGS.items()}
    variables["MLFLOW_DISABLE_TELEMETRY"] = "true"
    previous_values = {key: os.environ[key] for key in variables if key in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for key in variables:
            os.environ.pop(key, None)
        os.environ.update(previous_values)


def _create_sqlite_uri(path: Path) -> str:
    """Return the URI of a database file, with characters such as `%` and `?` escaped."""
    from sqlalchemy import URL

    return str(URL.create("sqlite", database=str(path)).render_as_string())


def _create_store(path: Path) -> None:
    """Create the database atomically: MLflow cannot open one with incomplete tables."""
    from mlflow.store.db.utils import _initialize_tables
    from sqlalchemy import NullPool, create_engine

    with stage_files(path.parent) as directory:
        _initialize_tables(
            create_engine(_create_sqlite_uri(directory / path.name), poolclass=NullPool)
        )
