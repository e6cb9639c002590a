"""The entry point of `relumen study`: selects the paper's `Study` class and runs it."""

from collections.abc import Callable
from typing import Any

from relumen.studies.base import Study
from relumen.studies.flair import FlairStudy
from relumen.studies.flow import FlowStudy
from relumen.studies.mrpet import MrPetStudy
from relumen.studies.variants import Options

STUDIES: dict[str, Callable[[Options], Study]] = {
    "flow": FlowStudy,
    "flair": FlairStudy,
    "mrpet": MrPetStudy,
}


def run_study(**arguments: Any) -> None:
    """Train and score one paper's methods. `arguments` are the fields of `Options`."""
    options = Options(**arguments)
    STUDIES[options.paper](options).run()
