# Scores the generator and trilinear interpolation against references. See docs/how-to/train-flow.md.
dataset_dir: data        # <case>_HR.h5 files; a missing scan is simulated at two SNRs
output_dir: evaluation   # for metrics.csv, summary.csv, reports and mlflow.db
weights: default         # default, smooth, or a weights file
alpha: 1.0               # interpolates between smooth_weights (0) and weights (1)
smooth_weights: smooth
use_magnitude: true      # use the magnitude image, if the case has one
correct_background: true # subtract the velocity offset of static tissue, if significant
skip_checks: []          # directions, aliasing, or both
tracking_uri: null       # an MLflow server; null stores the run in output_dir
precision: int8          # the lowest precision allowed: int8, half or float32
amp: true                # false is equivalent to precision: float32
device: {_target_: relumen.runtime.get_default_device}
bundle_root: .

imports:
  - $import os
  - $import sys

network_def:
  _target_: relumen.flow.models.LumenGenerator
inferer:
  _target_: relumen.inference.HaloInferer
  max_tile_voxels: 4500000
  halo: 20
  step: 2
evaluator:
  _target_: relumen.flow.evaluation.FlowEvaluator
  dataset_dir: "@dataset_dir"
  output_dir: "@output_dir"
  bundle_root: "@bundle_root"
  predictor:
    _target_: relumen.flow.inference.FlowPredictor
    network: "@network_def"
    inferer: "@inferer"
    weights: "@weights"
    alpha: "@alpha"
    smooth_weights: "@smooth_weights"
    use_magnitude: "@use_magnitude"
    correct_background: "@correct_background"
    skip_checks: "@skip_checks"
    bundle_root: "@bundle_root"
    device: "@device"
    amp: "@amp"
    precision: "@precision"
  mlflow:
    _target_: relumen.tracking.MlflowRun
    experiment: 4dflow_wgan
    output_dir: "@output_dir"
    tracking_uri: "@tracking_uri"

initialize:
  - $sys.path.insert(0, os.path.abspath(str(@bundle_root)))  # a built bundle contains the package
  - {_target_: relumen.bundle.initialise_run, bundle_root: "@bundle_root"}
run:
  - $@evaluator.run()
