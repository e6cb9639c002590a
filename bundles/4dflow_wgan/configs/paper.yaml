# Overlay on train.yaml, inference.yaml or evaluate.yaml: the paper's networks and schedule.
# No weights ship for it. See docs/methods/papers.md.
smooth_epochs: 100
adversarial_epochs: 100
adversarial_loss: wasserstein   # or vanilla, or relativistic
adversarial_weight: 0.001       # λ
generator_l2_weight: 0.0000005
critic_l2_weight: 0.00005
learning_rate: 0.0001
critic_learning_rate: 0.0001
critic_betas: [0.9, 0.999]
batch_size: 20
patch_size: 12
min_fluid: 0.05
samples_per_epoch: 69600
validation_samples: 1600
stored_share: 1.0
neighbour_probability: 0.0
ema_decay: 0.0
max_gradient_norm: null

network_def:
  _target_: relumen.flow.models.PaperGenerator
inferer:
  _target_: relumen.inference.PatchInferer
  side: 12
  margin: 2
optimizers:
  - _target_: torch.optim.Adam
    params: $@network.parameters()
    lr: "@learning_rate"
critic_def:
  _target_: relumen.networks.VolumeCritic
  patch_size: "@critic_side"
critic_view:
  _target_: relumen.flow.training.LumenCriticInput
  side: "@critic_side"
  scale_m_s: 1.2
scan:
  _target_: relumen.flow.simulation.PaperAcquisitionSimulator
terms:
  regions: {_target_: relumen.flow.training.compute_three_region_mse, _mode_: callable}
  l2:
    _target_: relumen.losses.WeightPenalty
    network: "@network"
stages:
  - _target_: relumen.training.Stage
    name: smooth
    epochs: "@smooth_epochs"
    weights: {regions: 1.0, l2: "@generator_l2_weight"}
  - _target_: relumen.training.Stage
    name: adversarial
    epochs: "@adversarial_epochs"
    weights: {regions: 1.0, l2: "@generator_l2_weight", adversarial: "@adversarial_weight"}
