# Trains the compact denoiser. Run the same command again to resume. See docs/how-to/train-flair.md.
dataset_dir: data            # a directory per subject, with clean scans or fast and standard pairs
output_dir: training         # receives checkpoint.pt, models/ and mlflow.db
finetune_from: null          # default, smooth or a weights file; null starts from scratch
precleaning_weights: smooth  # denoise the clean scans with these first; null skips that
max_minutes: null            # stop, resumably, after this long
validation: 0.2              # the fraction of subjects held out, or a list of their names
test: []                     # the names of subjects to exclude from training and validation
register: true               # false if each pair is already aligned on one grid
max_reference_noise: 0.07    # a noisier reference is an error; null skips the check
noise_levels: [0.01, 0.3]    # for clean scans: Rician sigma, relative to the brain's mean
noise_epochs: 20             # first stage: the noise estimator alone
smooth_epochs: 24            # second stage: the denoiser, with λ = 0
adversarial_epochs: 2        # third stage; 0 skips a stage
adversarial_weight: 0.02     # λ
texture_weight: 2.0          # higher values give more texture and a higher MSE
learning_rate: 0.001         # for convolution kernels
bias_learning_rate: 0.0007   # for biases and output layers
batch_size: 2
patch_size: 32               # edge length in voxels
samples_per_epoch: 2000
validation_samples: 80
phantoms: 2                  # the number of noise-free phantoms added to the training subjects
resampled_share: 0.55        # the fraction of clean-scan patches that are rotated or rescaled
subject_weights: {}          # relative sampling frequencies; unlisted subjects have 1
tracking_uri: null           # an MLflow server; null stores the run in output_dir
workers: 0                   # data loader processes; increase it on a GPU
amp: true                    # mixed precision, where the device supports it
seed: 0
device: {_target_: relumen.runtime.get_default_device}
bundle_root: .

imports:
  - $import os
  - $import sys

network_def:
  _target_: relumen.flair.models.NoiseScaledDenoiser
matched_network:
  _target_: relumen.training.match_stored_version
  network: "@network_def"
  output_dir: "@output_dir"
  finetune_from: "@finetune_from"
  bundle_root: "@bundle_root"
network: $@matched_network.to(@device)
optimizers:
  - _target_: relumen.training.KernelMuon
    network: "@network"
    lr: "@learning_rate"
  - _target_: torch.optim.Adam
    params:
      _target_: relumen.training.get_non_kernel_parameters
      network: "@network"
    lr: "@bias_learning_rate"

discriminator_def:
  _target_: relumen.networks.SliceDiscriminator
  slice_size: "@patch_size"
  channels: 16
  hidden: 128
discriminator: $@discriminator_def.to(@device)
discriminator_learning_rate: 0.0005
slices:
  _target_: relumen.flair.training.ThreePlaneSlices
  min_brain_pixels: 100
  max_slices: 48
  detail_only: true
adversary:
  _target_: relumen.training.Adversary
  critic: "@discriminator"
  critic_input: "@slices"
  adversarial_loss:
    _target_: relumen.losses.CrossEntropyAdversarialLoss
  optimizer:
    _target_: torch.optim.Adam
    params: $@discriminator.parameters()
    lr: "@discriminator_learning_rate"

terms:
  content: {_target_: relumen.flair.training.compute_log_mse_ratio, _mode_: callable}
  noise: {_target_: relumen.flair.training.compute_noise_map_loss, _mode_: callable}
  detail: {_target_: relumen.flair.training.compute_detail_loss, _mode_: callable}
  lesion: {_target_: relumen.flair.training.compute_lesion_loss, _mode_: callable}
  texture: {_target_: relumen.flair.training.compute_texture_loss, _mode_: callable}
stages:
  - _target_: relumen.training.Stage
    name: noise
    epochs: "@noise_epochs"
    weights: {noise: 1.0, detail: 0.3}
    trainable: [network.estimator]
    lr_scale: 1.5
    warmup_steps: 50
    decay_fraction: 0.7
  - _target_: relumen.training.Stage
    name: smooth
    epochs: "@smooth_epochs"
    weights: {content: 1.0, lesion: 0.015}
    trainable: [network.body]
    warmup_steps: 50
    decay_fraction: 0.85
  - _target_: relumen.training.Stage
    name: adversarial
    epochs: "@adversarial_epochs"
    weights:
      content: 1.0
      lesion: 0.015
      texture: "@texture_weight"
      adversarial: "@adversarial_weight"
    trainable: [network.body]
    lr_scale: 0.3
    warmup_steps: 50
    decay_fraction: 0.6

noise:
  _target_: relumen.flair.simulation.NoiseSimulator
  levels: "@noise_levels"
cohort:
  _target_: relumen.training.Cohort
  find_cases: {_target_: relumen.flair.data.find_scans, _mode_: callable}
  load_case:
    _target_: relumen.flair.data.references.load_checked_scan
    _mode_: callable
    register: "@register"
    max_reference_noise: "@max_reference_noise"
  dataset_dir: "@dataset_dir"
  validation: "@validation"
  test: "@test"
  seed: "@seed"
precleaner:
  _target_: relumen.flair.training.ReferencePrecleaner
  _disabled_: $@precleaning_weights is None
  weights: "@precleaning_weights"
  bundle_root: "@bundle_root"
  output_dir: "@output_dir"
  device: "@device"
vessels: {_target_: relumen.transforms.VesselTreeSampler}
training_dataset:
  _target_: relumen.flair.training.RandomPatchDataset
  scans: $@cohort.training
  length: "@samples_per_epoch"
  size: "@patch_size"
  seed: "@seed"
  phantom_count: "@phantoms"
  subject_weights: "@subject_weights"
  geometry:
    _target_: relumen.transforms.PatchGeometrySampler
    resampled_probability: "@resampled_share"
  vessels: "@vessels"
  preclean: "@precleaner"
validation_dataset:
  _target_: relumen.flair.training.RandomPatchDataset
  scans: $@cohort.validation
  length: "@validation_samples"
  size: "@patch_size"
  seed: "@seed"
  preclean: "@precleaner"

mlflow:
  _target_: relumen.tracking.MlflowRun
  experiment: hdngan_flair
  output_dir: "@output_dir"
  tracking_uri: "@tracking_uri"
ema_decay: 0.995
max_gradient_norm: 2.0
train:
  dataset: "@training_dataset"
  inferer: {_target_: SimpleInferer}
  trainer:
    _target_: relumen.training.StagedTrainer
    inferer: "@train::inferer"
    max_epochs: null  # stops the run, resumably, after this many epochs in total
    distributed: false
    simulator: {_target_: relumen.flair.simulation.FlairBatchSimulator, noise: "@noise"}
    model:
      _target_: relumen.flair.models.TrainingModel
      network: "@network"
    losses: "@terms"
    metrics:
      mse_ratio: {_target_: relumen.flair.training.compute_mse_ratio, _mode_: callable}
    optimizers: "@optimizers"
    adversaries: {adversarial: "@adversary"}
    stages: "@stages"
    dataset: "@train::dataset"
    validation_dataset: "@validation_dataset"
    batch_size: "@batch_size"
    device: "@device"
    ema_decay: "@ema_decay"
    max_gradient_norm: "@max_gradient_norm"
    amp: "@amp"
    workers: "@workers"
    handlers:
      - _target_: relumen.training.CheckpointHandler
        output_dir: "@output_dir"
        finetune_from: "@finetune_from"
        bundle_root: "@bundle_root"
      - _target_: relumen.training.ProgressHandler
        max_minutes: "@max_minutes"
      - _target_: relumen.training.TrackingHandler
        run: "@mlflow"
        plot_samples: {_target_: relumen.flair.training.plot_samples, _mode_: callable}

initialize:
  - $sys.path.insert(0, os.path.abspath(str(@bundle_root)))  # a zipped bundle contains the package
  - {_target_: relumen.bundle.initialise_run, bundle_root: "@bundle_root"}
  - $torch.manual_seed(@seed)
run:
  - _target_: relumen.training.train_tracked
    trainer: "@train::trainer"
    run: "@mlflow"
    output_dir: "@output_dir"
