# The comparisons of the 4D flow paper, as overlays on its configs. See docs/how-to/run-studies.md.
configs: [inference, train, paper]
steps: 1000
settings:
  smooth_epochs: 0
  adversarial_epochs: 0
  skip_checks: [directions, aliasing]
  correct_background: false
  simulator::magnitude_probability: 1.0
  channels: 36
  flownet_channels: 64
  network_def::channels: "@channels"
  frame_step: 1
  pca_patches: 10000
small:
  channels: 16  # multiples of 16 train faster on a CPU than smaller counts
  flownet_channels: 32
  critic_def::channels: 8
  batch_size: 2
  learning_rate: 0.0005
  critic_learning_rate: 0.0005
  ema_decay: 0.98
  validation_samples: 48
  inferer: {_target_: SimpleInferer}
  frame_step: 4
  pca_patches: 300
variants:
  first: {title: First stage, smooth_epochs: 10}
  flownet:
    title: 4DFlowNet
    smooth_epochs: 20
    learning_rate: 0.0001  # the paper's; the rate in `small` gives it dead ReLUs
    network_def: {_target_: relumen.flow.models.FlowNetGenerator, channels: "@flownet_channels"}
  # With adversarial_weight 0, the critic trains but does not affect the generator.
  alone: {title: Generator alone, from: first, adversarial_epochs: 10, adversarial_weight: 0.0}
  vanilla: {title: Vanilla, from: first, adversarial_epochs: 10, adversarial_loss: vanilla}
  relativistic:
    {title: Relativistic, from: first, adversarial_epochs: 10, adversarial_loss: relativistic}
  wgan: {title: WGAN, from: first, adversarial_epochs: 10}
  wgan_weak: {title: "WGAN, λ 0.0001", from: first, adversarial_epochs: 10, adversarial_weight: 0.0001}
  wgan_strong: {title: "WGAN, λ 0.01", from: first, adversarial_epochs: 10, adversarial_weight: 0.01}
  vanilla_critic:
    title: Vanilla, λ 0
    from: first
    adversarial_epochs: 10
    adversarial_loss: vanilla
    adversarial_weight: 0.0
  relativistic_critic:
    title: Relativistic, λ 0
    from: first
    adversarial_epochs: 10
    adversarial_loss: relativistic
    adversarial_weight: 0.0
