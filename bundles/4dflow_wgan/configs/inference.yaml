# Super-resolves and denoises 4D flow. The settings are described in docs/reference/settings.md.
dataset_dir: data
output_dir: results
formats: [hdf5, nifti, paraview, dicom]
series: null
dicom_directions: null
weights: default
alpha: 1.0
smooth_weights: smooth
velocity_unit: null
venc_m_s: null
components: u,v,w
vector_frame: array
frame_duration_s: null
use_magnitude: true
correct_background: true
unwrap: true
mask: null
haemodynamics: true
planes: null
viscosity_pa_s: 0.0035
density_kg_m3: 1060
skip_checks: []
precision: int8
amp: true
device: {_target_: relumen.runtime.get_default_device}
bundle_root: .
settings_model: relumen.flow.FlowSettings

imports:
  - $import os
  - $import sys

# MONAI dictionary transforms. Their keys are listed in docs/how-to/use-with-monai.md.
preprocessing: null
postprocessing: null

network_def:
  _target_: relumen.flow.models.LumenGenerator
inferer:
  _target_: relumen.inference.HaloInferer
  max_tile_voxels: 4500000
  halo: 20
  step: 2
predictor:
  _target_: relumen.flow.inference.FlowPredictor
  network: "@network_def"
  inferer: "@inferer"
  weights: "@weights"
  alpha: "@alpha"
  smooth_weights: "@smooth_weights"
  use_magnitude: "@use_magnitude"
  correct_background: "@correct_background"
  unwrap: "@unwrap"
  skip_checks: "@skip_checks"
  bundle_root: "@bundle_root"
  device: "@device"
  amp: "@amp"
  precision: "@precision"
  preprocessing: "@preprocessing"
  postprocessing: "@postprocessing"
  convention:
    _target_: relumen.flow.data.VelocityConvention
    velocity_unit: "@velocity_unit"
    venc_m_s: "@venc_m_s"
    components: "@components"
    vector_frame: "@vector_frame"
dataset:
  _target_: relumen.flow.inference.cases.find_flow_cases
  source: "@dataset_dir"
  series: "@series"
evaluator:
  _target_: relumen.flow.inference.FlowInferenceRunner
  cases: "@dataset"
  predictor: "@predictor"
  output_dir: "@output_dir"
  bundle_root: "@bundle_root"
  formats: "@formats"
  frame_duration_s: "@frame_duration_s"
  dicom_directions: "@dicom_directions"
  haemodynamics: "@haemodynamics"
  mask: "@mask"
  planes: "@planes"
  viscosity_pa_s: "@viscosity_pa_s"
  density_kg_m3: "@density_kg_m3"

initialize:
  - $sys.path.insert(0, os.path.abspath(str(@bundle_root)))  # a zip has the package there
  - {_target_: relumen.bundle.initialise_run, bundle_root: "@bundle_root"}
run:
  - $@evaluator.run()
