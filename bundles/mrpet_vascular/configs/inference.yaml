# Reconstructs undersampled MR k-space and low-count PET.
# The settings are described in docs/reference/settings.md.
dataset_dir: data
output_dir: results
series: null
participant_label: null
method: network
weights: default
strength: 1.0
mra_upscale: 1
pet_iterations: 3
pet_filter_mm: null
motion_correction: false
findings: false
vessels: false
precision: int8
amp: true
device: {_target_: relumen.runtime.get_default_device}
bundle_root: .
settings_model: relumen.mrpet.MrPetSettings

imports:
  - $import os
  - $import sys

# MONAI dictionary transforms. Their keys are listed in docs/how-to/use-with-monai.md.
preprocessing: null
postprocessing: null

hankel: true  # these three must match the weights
attention: true
consistency: true
network_def:
  _target_: relumen.mrpet.models.CompactNetwork
  hankel: "@hankel"
  attention: "@attention"
  consistency: "@consistency"
pet_def:  # for export only
  _target_: relumen.mrpet.models.PetPart
  attention: "@attention"
inferer:
  _target_: relumen.mrpet.reconstruction.SlabInferer
predictor:
  _target_: relumen.mrpet.inference.MrPetPredictor
  inferer: "@inferer"
  network: "@network_def"
  weights: "@weights"
  bundle_root: "@bundle_root"
  device: "@device"
  amp: "@amp"
  precision: "@precision"
  preprocessing: "@preprocessing"
  postprocessing: "@postprocessing"
  options:
    _target_: relumen.mrpet.ReconstructionSettings
    method: "@method"
    strength: "@strength"
    mra_upscale: "@mra_upscale"
    pet_iterations: "@pet_iterations"
    pet_filter_mm: "@pet_filter_mm"
    motion_correction: "@motion_correction"
    findings: "@findings"
dataset:
  _target_: relumen.mrpet.inference.cases.find_mrpet_cases
  source: "@dataset_dir"
  series: "@series"
  participant_label: "@participant_label"
evaluator:
  _target_: relumen.mrpet.inference.MrPetInferenceRunner
  cases: "@dataset"
  predictor: "@predictor"
  output_dir: "@output_dir"
  bundle_root: "@bundle_root"
  vessels: "@vessels"

initialize:
  - $sys.path.insert(0, os.path.abspath(str(@bundle_root)))  # a zip has the package there
  - {_target_: relumen.bundle.initialise_run, bundle_root: "@bundle_root"}
run:
  - $@evaluator.run()
