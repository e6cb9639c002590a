# The comparisons of the HDnGAN paper, as overlays on its configs. See docs/how-to/run-studies.md.
configs: [inference, train, paper]
steps: 1000
settings:
  epochs: 10
  noise_levels: [0.07, 0.07]  # for clean scans
  noise::varying_probability: 0.0
  noise::correlated_probability: 0.0
  noise::multi_coil_probability: 0.0
  added_noise: 0.0
  training_dataset::added_noise: "@added_noise"
  training_dataset::length: "@samples_per_epoch"
  validation_dataset::added_noise: "@added_noise"
  validation_dataset::length: "@validation_samples"
  slab_planes: 1000
  vgg_slice_step: 1
small:
  network_def::channels: 16
  discriminator_def::channels: 16
  discriminator_def::hidden: 128
  patch_size: 32
  slices::min_brain_pixels: 100
  slices::max_slices: 48
  learning_rate: 0.0005
  ema_decay: 0.98
  validation_samples: 16
  slab_planes: 24
  vgg_slice_step: 8
variants:
  first: {title: First stage, stages::0::weights: {content: 1.0}}
  munet: {title: MU-Net, from: first, stages::0::weights: {content: 1.0}}
  munet_2d:
    {title: 2D MU-Net, epochs: 20, network_def::sagittal: true, stages::0::weights: {content: 1.0}}
  gan_3d:
    title: 3D GAN
    from: first
    discriminator_def::spatial_dims: 3
    slices: {_target_: relumen.flair.training.get_whole_blocks, _mode_: callable}
  hdngan: {title: HDnGAN, from: first}
  lambda_5: {title: λ 0.00001, from: first, adversarial_weight: 0.00001}
  lambda_4: {title: λ 0.0001, from: first, adversarial_weight: 0.0001}
  lambda_2: {title: λ 0.01, from: first, adversarial_weight: 0.01}
  lambda_1: {title: λ 0.1, from: first, adversarial_weight: 0.1}
  lambda_0: {title: λ 1, from: first, adversarial_weight: 1.0}
  lambda_inf:
    title: λ ∞
    from: first
    adversarial_weight: 1.0
    content_weight: 0.0
    learning_rate: 0.00005  # the paper's; without a content loss, the rate in `small` diverges
  munet_15: {title: "MU-Net, +15%", from: first, added_noise: 0.15, stages::0::weights: {content: 1.0}}
  hdngan_15: {title: "HDnGAN, +15%", from: first, added_noise: 0.15}
  munet_40: {title: "MU-Net, +40%", from: first, added_noise: 0.4, stages::0::weights: {content: 1.0}}
  hdngan_40: {title: "HDnGAN, +40%", from: first, added_noise: 0.4}
