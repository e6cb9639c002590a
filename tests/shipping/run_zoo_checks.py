"""Download, load, verify, run and train each zip in one process, outside the bundle directories.

Usage: run_zoo_checks.py DIST_DIRECTORY SCHEMA_PATH DATASETS_JSON
"""

import json
import sys
from pathlib import Path

import torch
from monai import bundle

# Minimal runs, to check the zips and their pins. tests/bundles covers all stages and their results.
TRAINING_OVERRIDES = {
    "hdngan_flair": {"samples_per_epoch": 2, "smooth_epochs": 1, "adversarial_epochs": 1},
    "4dflow_wgan": {"samples_per_epoch": 2},
    "mrpet_vascular": {"parts": "mr,pet"},  # the task dataset reconstructs every subject
}

dist_directory = Path(sys.argv[1])
schema_path = sys.argv[2]
for name, (inference_directory, training_directory) in json.loads(sys.argv[3]).items():
    (zip_path,) = dist_directory.glob(f"{name}_v*.zip")
    bundle.download(name, url=zip_path.as_uri(), bundle_dir="bundles", progress=False)
    root = Path("bundles", name).resolve()
    network = bundle.load(name, bundle_dir="bundles", device="cpu")
    weights = torch.load(root / "models/model.pt")  # partly float16, which converts exactly
    torch.testing.assert_close(network.state_dict(), weights, rtol=0, atol=0, check_dtype=False)

    metadata_path = str(root / "configs/metadata.json")
    inference_config = str(root / "configs/inference.json")
    if schema_path:
        bundle.verify_metadata(metadata_path, schema_path)
    bundle.verify_net_in_out(
        "network_def", metadata_path, inference_config, n=9, any=9, bundle_root=str(root)
    )
    training_overrides = {"bundle_root": str(root), **TRAINING_OVERRIDES[name]}
    for workflow_type, config_names, dataset_directory, overrides in (
        ("inference", ["inference.json"], inference_directory, {}),
        ("train", ["train.yaml", "smoke.yaml"], training_directory, training_overrides),
    ):
        workflow = bundle.create_workflow(
            config_file=[str(root / "configs" / config_name) for config_name in config_names],
            workflow_type=workflow_type,
            dataset_dir=dataset_directory,
            output_dir=f"{workflow_type}/{name}",
            **overrides,
        )
        assert workflow.check_properties() == []
        workflow.run()
