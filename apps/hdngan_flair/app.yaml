# The hdngan_flair application. See docs/how-to/deploy.md.
bundle: hdngan_flair

# A series is selected if it matches any rule. A rule maps DICOM keywords to regular expressions.
series:
  - Modality: MR
    SeriesDescription: flair|dark.?fl|da-fl
    ImageType: ORIGINAL

# Overrides for the settings in the bundle's inference.yaml.
settings:
  weights: default

application:
  title: Relumen FLAIR denoising, for research
  version: "0.3.0"
  input-formats: [file]
  output-formats: [file]
resources:
  cpu: 2
  gpu: 0
  memory: 8Gi
