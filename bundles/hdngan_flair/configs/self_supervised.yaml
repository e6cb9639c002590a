# Overlay on train.yaml: fine-tunes on noisy scans alone.
# See docs/how-to/fine-tune-on-noisy-scans.md.
finetune_from: smooth
epochs: 4
samples_per_epoch: 200
validation_samples: 40
lr_scale: 4.0      # multiplies the learning rates of fine-tuning
noise_ratio: 0.25  # the noise added to each input, relative to the measured noise
ema_decay: 0.98

cohort::find_cases: {_target_: relumen.flair.data.discovery.find_noisy_scans, _mode_: callable}
cohort::load_case: {_target_: relumen.flair.data.noisy_scans.load_noisy_scan, _mode_: callable}
training_dataset:
  _target_: relumen.flair.training.self_supervised.NoisyPatchDataset
  scans: $@cohort.training
  length: "@samples_per_epoch"
  size: "@patch_size"
  seed: "@seed"
  subject_weights: "@subject_weights"
validation_dataset:
  _target_: relumen.flair.training.self_supervised.NoisyPatchDataset
  scans: $@cohort.validation
  length: "@validation_samples"
  size: "@patch_size"
  seed: "@seed"
terms:
  estimated_mse_ratio:
    _target_: relumen.flair.training.self_supervised.estimate_mse_ratio
    _mode_: callable
stages:
  - _target_: relumen.training.Stage
    name: self_supervised
    epochs: "@epochs"
    weights: {estimated_mse_ratio: 1.0}
    trainable: [network.body]
    lr_scale: "@lr_scale"
    warmup_steps: 5
    decay_fraction: 0.6
train::trainer::simulator:
  _target_: relumen.flair.simulation.recorruption.RecorruptionSimulator
  noise_ratio: "@noise_ratio"
train::trainer::model:
  _target_: relumen.flair.training.self_supervised.UnlabelledTrainingModel
  network: "@network"
train::trainer::metrics: {}
train::trainer::adversaries: {}
+train::trainer::handlers:
  - {_target_: relumen.training.initial_validation.InitialValidationHandler}
