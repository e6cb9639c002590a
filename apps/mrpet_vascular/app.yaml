# The mrpet_vascular application. See docs/how-to/deploy.md.
bundle: mrpet_vascular

# A series is selected if it matches any rule. A rule maps DICOM keywords to regular expressions.
# The rules may select an angiogram, a PET series or one of each.
series:
  - Modality: MR
    SeriesDescription: tof|angio|mra
    ImageType: ORIGINAL
  - Modality: PT
    CorrectedImage: ATTN

# Overrides for the settings in the bundle's inference.yaml.
settings:
  mra_upscale: 1

application:
  title: Relumen MR angiography and PET denoising, for research
  version: "0.3.0"
  input-formats: [file]
  output-formats: [file]
resources:
  cpu: 2
  gpu: 0
  memory: 8Gi
