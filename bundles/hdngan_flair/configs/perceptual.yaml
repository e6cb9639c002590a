# Overlay on train.yaml: adds a loss on VGG16's features to the adversarial stage.
vgg_weights: vgg16.safetensors   # from `relumen fetch-vgg`
perceptual_weight: 2.5

terms::perceptual:
  _target_: relumen.flair.training.PerceptualLoss
  distance:
    _target_: relumen.losses.PooledFeatureDistance
    weights: "@vgg_weights"
    device: "@device"
stages::2::weights::perceptual: "@perceptual_weight"
