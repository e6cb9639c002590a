# Simulates scans of references, and scores their reconstruction. See docs/how-to/train-mr-pet.md.
dataset_dir: data             # directories with reference_mra.nii.gz, reference_pet.nii.gz or both
output_dir: evaluation        # receives metrics.csv, summary.csv, tasks.csv, reports and mlflow.db
method: network               # or wavelet_cs, hankel_cs, sense, grappa or zero_filling
weights: default              # or a weights file
accelerations: [4, 6, 8, 10]
count_share: 0.0625           # the fraction of a full PET scan's 40 million true counts
blur_voxels: 0.0              # the length of the head's drift during the MR scan
motion_mm: 0.0                # the maximum displacement of each PET frame
motion_correction: false
vascular: true                # computes the vessel tree metrics, which are the slowest
tracking_uri: null            # an MLflow server; null stores the run in output_dir
precision: int8               # the lowest allowed: int8, half or float32
amp: true                     # false is the same as the precision float32
device: {_target_: relumen.runtime.get_default_device}
bundle_root: .

imports:
  - $import os
  - $import sys

hankel: true  # these three must match the training run of the weights
attention: true
consistency: true
network_def:
  _target_: relumen.mrpet.models.CompactNetwork
  hankel: "@hankel"
  attention: "@attention"
  consistency: "@consistency"
inferer:
  _target_: relumen.mrpet.reconstruction.SlabInferer
evaluator:
  _target_: relumen.mrpet.evaluation.MrPetEvaluator
  dataset_dir: "@dataset_dir"
  output_dir: "@output_dir"
  bundle_root: "@bundle_root"
  accelerations: "@accelerations"
  vascular: "@vascular"
  protocol:
    _target_: relumen.mrpet.simulation.Protocol
    count_share: "@count_share"
    blur_voxels: "@blur_voxels"
    motion_mm: "@motion_mm"
  predictor:
    _target_: relumen.mrpet.inference.MrPetPredictor
    network: "@network_def"
    inferer: "@inferer"
    weights: "@weights"
    bundle_root: "@bundle_root"
    device: "@device"
    amp: "@amp"
    precision: "@precision"
    options:
      _target_: relumen.mrpet.ReconstructionSettings
      method: "@method"
      motion_correction: "@motion_correction"
  mlflow:
    _target_: relumen.tracking.MlflowRun
    experiment: mrpet_vascular
    output_dir: "@output_dir"
    tracking_uri: "@tracking_uri"

initialize:
  - $sys.path.insert(0, os.path.abspath(str(@bundle_root)))  # the package's path in a zip
  - {_target_: relumen.bundle.initialise_run, bundle_root: "@bundle_root"}
run:
  - $@evaluator.run()
