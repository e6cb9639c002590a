"""The application and its one operator, on the App SDK."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai.deploy.conditions import CountCondition
from monai.deploy.core import AppContext, Application, Operator

from relumen.deploy.study import process_study


class BundleOperator(Operator):  # type: ignore[misc]
    """Runs a bundle from DICOM to DICOM.

    The SDK's operators are unsuitable: they merge phases, round results to 8 bits, and log
    header values.
    """

    def __init__(
        self, fragment: Application, context: AppContext, config: Mapping[str, Any]
    ) -> None:
        self.paths = context
        self.site_config = config
        self.failure: Exception | None = None
        super().__init__(fragment, CountCondition(fragment, 1), name=config["bundle"])

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        try:
            process_study(
                Path(self.paths.model_path, self.site_config["bundle"]),
                Path(self.paths.input_path),
                Path(self.paths.output_path),
                self.site_config.get("series"),
                self.site_config.get("settings") or {},
            )
        except Exception as error:  # the scheduler would hide its message
            self.failure = error


class BundleApplication(Application):  # type: ignore[misc]
    """An application with one `BundleOperator`, whose failure it raises."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.site_config = config
        super().__init__()

    def compose(self) -> None:
        self.operator = BundleOperator(
            self, Application.init_app_context(self.argv), self.site_config
        )
        self.add_operator(self.operator)

    def run(self) -> None:
        super().run()
        if self.operator.failure is not None:
            raise self.operator.failure
