# The comparisons of the MR-PET paper, as overlays on the compact network's configs.
# See docs/how-to/run-studies.md.
configs: [inference, train]
steps: 1000
settings:
  parts: [mr, pet]
  pixel_epochs: 8
  adversarial_epochs: 2
  stages::0::stopping_criterion: null
  stages::1::stopping_criterion: null
  slab_planes: 1000
small:
  validation_samples: 8
  ema_decay: 0.98
  slab_planes: 24
variants:
  ours: {title: Ours}
  unet:
    title: U-Net SR
    network_def: {_target_: relumen.mrpet.models.ImageNetwork}
    pixel_epochs: 10
    adversarial_epochs: 0
  wgan:
    title: WGAN-GP SR
    network_def: {_target_: relumen.mrpet.models.ImageNetwork}
    stages::1::weights::topology: 0.0
  no_hankel: {title: Without Hankel, hankel: false}
  no_attention: {title: Without attention, attention: false}
  no_consistency: {title: Without consistency, consistency: false}
  no_topology: {title: Without topology loss, stages::1::weights::topology: 0.0}
  learned: {title: Learned sampling, learn_sampling: true}
  fixed: {title: Fixed sampling, learn_sampling: true, sampling_learning_rate: 0.0}
