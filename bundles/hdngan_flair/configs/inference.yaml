# Denoises FLAIR scans. The settings are described in docs/reference/settings.md.
dataset_dir: data
output_dir: results
series: null
participant_label: null
weights: default
strength: 1.0
precision: int8
amp: true
device: {_target_: relumen.runtime.get_default_device}
bundle_root: .
settings_model: relumen.flair.FlairSettings

imports:
  - $import os
  - $import sys

# MONAI dictionary transforms. Their keys are listed in docs/how-to/use-with-monai.md.
preprocessing: null
postprocessing: null

network_def:
  _target_: relumen.flair.models.NoiseScaledDenoiser
inferer:
  _target_: relumen.inference.HaloInferer
  max_tile_voxels: 4500000
  halo: 16
  step: 4
predictor:
  _target_: relumen.flair.inference.FlairPredictor
  network: "@network_def"
  inferer: "@inferer"
  weights: "@weights"
  bundle_root: "@bundle_root"
  device: "@device"
  amp: "@amp"
  precision: "@precision"
  preprocessing: "@preprocessing"
  postprocessing: "@postprocessing"
  strength: "@strength"
dataset:
  _target_: relumen.flair.inference.cases.find_flair_cases
  source: "@dataset_dir"
  series: "@series"
  participant_label: "@participant_label"
evaluator:
  _target_: relumen.flair.inference.FlairInferenceRunner
  cases: "@dataset"
  predictor: "@predictor"
  output_dir: "@output_dir"
  bundle_root: "@bundle_root"

initialize:
  - $sys.path.insert(0, os.path.abspath(str(@bundle_root)))  # a zip has the package there
  - {_target_: relumen.bundle.initialise_run, bundle_root: "@bundle_root"}
run:
  - $@evaluator.run()
