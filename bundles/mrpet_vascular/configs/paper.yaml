# Overlay on train.yaml, inference.yaml or evaluate.yaml: the paper's networks and schedule.
# Training needs --vgg_weights. No weights ship for it. See docs/methods/papers.md.
parts: [joint, task]
pixel_epochs: 60
adversarial_epochs: 60
task_epochs: 180
poisson: true           # false uses least squares for PET data consistency, as in Eq. 9
pet_upsampling: false   # adds a PET output and loss at twice the matrix size
learn_sampling: true
learning_rate: 0.0001
critic_learning_rate: 0.00001
sampling_learning_rate: 0.000001
batch_size: 1
samples_per_epoch: 1000
mr_shape: [96, 96, 96]
pet_shape: [65, 65, 41]
mr_samples:
  _target_: relumen.mrpet.training.MrPatchSampler
  shape: "@mr_shape"
  shape_factors: [[1, 1, 1]]
  blur_probability: 0.12
  fine_probability: 1.0
  vessels: {_target_: relumen.transforms.VesselTreeSampler}
vessel_patch: 64
ema_decay: 0.999

network_def:
  _target_: relumen.mrpet.models.PaperNetwork
  hankel: "@hankel"
  attention: "@attention"
  consistency: "@consistency"
  poisson: "@poisson"
  pet_upsampling: "@pet_upsampling"
optimizers:
  - _target_: torch.optim.Adam
    params: $@network.parameters()
    lr: "@learning_rate"
  - _target_: torch.optim.Adam
    _disabled_: $not @learn_sampling
    params: $@sampling and @sampling.parameters()
    lr: "@sampling_learning_rate"
critic_layers:
  _target_: relumen.mrpet.training.CriticLayers
terms:
  pixel: {_target_: relumen.mrpet.training.compute_l1_loss, _mode_: callable}
  vgg:
    _target_: relumen.mrpet.training.VggLoss
    weights: "@vgg_weights"
    device: "@device"
    required: true
  topology: {_target_: relumen.mrpet.training.compute_topology_loss, _mode_: callable}
  task: {_target_: relumen.mrpet.training.compute_task_loss, _mode_: callable}
stages:
  - _target_: relumen.training.Stage
    name: pixel
    epochs: "@caps::pixel"
    weights: {pixel: 100, vgg: 10}
    trainable: [network.mr, network.pet, network.generator, sampling]
    stopping_criterion: {_target_: relumen.training.Threshold, above: {psnr: 30}}
  - _target_: relumen.training.Stage
    name: adversarial
    epochs: "@caps::adversarial"
    weights: {pixel: 100, vgg: 10, global: 0.5, local: 0.5, topology: 5}
    trainable: [network.mr, network.pet, network.generator, sampling]
    stopping_criterion:
      _target_: relumen.training.Threshold
      above: {psnr: 33, ssim: 0.92}
      require_all: false
      epochs: 2
  - _target_: relumen.training.Stage
    name: task
    epochs: "@caps::task"
    weights: {pixel: 100, vgg: 10, global: 0.5, local: 0.5, topology: 5, task: 1}
    stopping_criterion: {_target_: relumen.training.Plateau, patience: 15}
