# Scores the denoiser against reference scans. See docs/how-to/train-flair.md.
dataset_dir: data           # laid out as for training: clean scans, or fast and standard pairs
output_dir: evaluation      # receives metrics.csv, summary.csv, reports and mlflow.db
weights: default            # default, smooth, or a weights file
noise_levels: [0.07, 0.15]  # for clean scans: Rician sigma, relative to the brain's mean
register: true              # false if each pair is already aligned on one grid
max_reference_noise: 0.07   # a noisier reference is an error; null skips the check
vgg_weights: null           # the file from `relumen fetch-vgg`; null skips the VGG distance
vgg_slice_step: 1           # 4 scores every fourth slice, in a quarter of the time
tracking_uri: null          # an MLflow server; null stores the run in output_dir
precision: int8             # the lowest allowed: int8, half or float32
amp: true                   # false is the same as the precision float32
device: {_target_: relumen.runtime.get_default_device}
bundle_root: .

imports:
  - $import os
  - $import sys

network_def:
  _target_: relumen.flair.models.NoiseScaledDenoiser
inferer:
  _target_: relumen.inference.HaloInferer
  max_tile_voxels: 4500000
  halo: 16
  step: 4
evaluator:
  _target_: relumen.flair.evaluation.FlairEvaluator
  dataset_dir: "@dataset_dir"
  output_dir: "@output_dir"
  bundle_root: "@bundle_root"
  noise_levels: "@noise_levels"
  register: "@register"
  vgg_weights: "@vgg_weights"
  vgg_slice_step: "@vgg_slice_step"
  predictor:
    _target_: relumen.flair.inference.FlairPredictor
    network: "@network_def"
    inferer: "@inferer"
    weights: "@weights"
    bundle_root: "@bundle_root"
    device: "@device"
    amp: "@amp"
    precision: "@precision"
  mlflow:
    _target_: relumen.tracking.MlflowRun
    experiment: hdngan_flair
    output_dir: "@output_dir"
    tracking_uri: "@tracking_uri"

initialize:
  - $sys.path.insert(0, os.path.abspath(str(@bundle_root)))  # a zipped bundle contains the package
  - {_target_: relumen.bundle.initialise_run, bundle_root: "@bundle_root"}
run:
  - _target_: relumen.flair.data.references.require_clean_references
    dataset_dir: "@dataset_dir"
    max_reference_noise: "@max_reference_noise"
  - $@evaluator.run()
