# The 4dflow_wgan application. See docs/how-to/deploy.md.
bundle: 4dflow_wgan

# A series is selected if it matches any rule. A rule maps DICOM keywords to regular expressions.
# The rules must select the three velocity components, and should select the magnitude.
series:
  - Modality: MR
    SeriesDescription: flow|4d.?pc

# Overrides for the settings in the bundle's inference.yaml.
settings:
  formats: [dicom]
  haemodynamics: false
  dicom_directions: null

application:
  title: Relumen 4D flow super-resolution, for research
  version: "0.3.0"
  input-formats: [file]
  output-formats: [file]
resources:
  cpu: 2
  gpu: 0
  memory: 8Gi
