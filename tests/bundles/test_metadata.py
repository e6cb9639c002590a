import json

import jsonschema
import pytest

from relumen.bundle.loader import find_bundle_root


@pytest.mark.parametrize("name", ["hdngan_flair", "4dflow_wgan", "mrpet_vascular"])
def test_metadata_matches_monai_schema(name, public_data):
    schema = json.loads((public_data / "monai/meta_schema_20240725.json").read_text())
    metadata = json.loads((find_bundle_root(name) / "configs/metadata.json").read_text())
    jsonschema.validate(metadata, schema)
    assert metadata["version"] in metadata["changelog"]
