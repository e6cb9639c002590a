"""The entry point of each application. `scripts/build` puts it beside app.yaml and the package."""

from pathlib import Path

from relumen.deploy.launch import launch_application

launch_application(Path(__file__).parent)
