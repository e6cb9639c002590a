# Overlay on train.yaml, inference.yaml or evaluate.yaml: the paper's networks and schedule.
# No weights ship for it. See docs/methods/papers.md.
epochs: 21
adversarial_weight: 0.001          # λ; 0 trains MU-Net alone
content_weight: 1.0                # 0 is the paper's λ = ∞
learning_rate: 0.00005
discriminator_learning_rate: 0.0002
batch_size: 1
patch_size: 64
ema_decay: 0.0
max_gradient_norm: null

network_def:
  _target_: relumen.flair.models.StandardisedMUNet
inferer:
  _target_: relumen.inference.HaloInferer
  halo: 19
  max_tile_voxels: 3000000
optimizers:
  - _target_: torch.optim.Adam
    params: $@network.parameters()
    lr: "@learning_rate"
discriminator_def:
  _target_: relumen.networks.SliceDiscriminator
  slice_size: "@patch_size"
slices:
  _target_: relumen.flair.training.ThreePlaneSlices
terms:
  content: {_target_: relumen.flair.training.compute_masked_mse, _mode_: callable}
stages:
  - _target_: relumen.training.Stage
    name: adversarial
    epochs: "@epochs"
    weights: {content: "@content_weight", adversarial: "@adversarial_weight"}
training_dataset:
  _target_: relumen.flair.training.GridPatchDataset
  scans: $@cohort.training
  size: "@patch_size"
  noise: "@noise"
  seed: "@seed"
validation_dataset:
  _target_: relumen.flair.training.GridPatchDataset
  scans: $@cohort.validation
  size: "@patch_size"
  noise: "@noise"
  seed: "@seed"
  flips: false
