# Trains the compact generator. Run the same command again to resume. See docs/how-to/train-flow.md.
dataset_dir: data               # <case>_HR.h5 files in a directory per subject, or a generated cohort
output_dir: training            # for checkpoint.pt, models/ and mlflow.db
finetune_from: null             # default, smooth or a weights file; null starts from scratch
max_minutes: null               # time limit, after which the run can be resumed
validation: 0.2                 # the fraction of subjects held out, or a list of their names
test: []                        # the names of subjects to exclude from training and validation
smooth_epochs: 18               # first stage: the generator only
adversarial_epochs: 1           # second stage; 0 skips a stage
adversarial_loss: wasserstein   # or vanilla, or relativistic
adversarial_weight: 0.02        # λ
learning_rate: 0.001            # for kernels and dense layers
bias_learning_rate: 0.0005      # for biases and output layers
critic_learning_rate: 0.0003
batch_size: 4
patch_size: 16                  # in low-resolution voxels
min_fluid: 0.003                # the minimum lumen fraction of a patch; low, for thin vessels
stored_share: 0.5               # the probability of using a case's stored scan, if it has one
samples_per_epoch: 4000
validation_samples: 160
tracking_uri: null              # an MLflow server; null stores the run in output_dir
workers: 1                      # data loader processes; increase it on a GPU
amp: true                       # mixed precision, if the device supports it
seed: 0
device: {_target_: relumen.runtime.get_default_device}
bundle_root: .

imports:
  - $import os
  - $import sys

network_def:
  _target_: relumen.flow.models.LumenGenerator
network: $@network_def.to(@device)
optimizers:
  - _target_: relumen.training.KernelMuon
    network: "@network"
    lr: "@learning_rate"
  - _target_: torch.optim.Adam
    params:
      _target_: relumen.training.get_non_kernel_parameters
      network: "@network"
    lr: "@bias_learning_rate"

critic_side: 24
critic_def:
  _target_: relumen.networks.VolumeCritic
  patch_size: "@critic_side"
  channels: 8
critic: $@critic_def.to(@device)
critic_view:
  _target_: relumen.flow.training.LumenCriticInput
  side: "@critic_side"
critic_l2_weight: 0.00005
critic_betas: [0.5, 0.9]
adversary:
  _target_: relumen.training.Adversary
  critic: "@critic"
  critic_input: "@critic_view"
  l2_weight: "@critic_l2_weight"
  adversarial_loss:
    _target_: relumen.losses.create_adversarial_loss
    name: "@adversarial_loss"
  optimizer:
    _target_: torch.optim.Adam
    params: $@critic.parameters()
    lr: "@critic_learning_rate"
    betas: "@critic_betas"

terms:
  regions: {_target_: relumen.flow.training.compute_log_region_loss, _mode_: callable}
  lumen: {_target_: relumen.flow.training.compute_lumen_loss, _mode_: callable}
  flow: {_target_: relumen.flow.training.compute_flow_loss, _mode_: callable}
  shear: {_target_: relumen.flow.training.compute_shear_loss, _mode_: callable}
stages:
  - _target_: relumen.training.Stage
    name: smooth
    epochs: "@smooth_epochs"
    weights: {regions: 1.0, lumen: 1.5, flow: 1.5, shear: 6.0}
    warmup_steps: 100
    decay_fraction: 0.85
  - _target_: relumen.training.Stage
    name: adversarial
    epochs: "@adversarial_epochs"
    weights: {regions: 1.0, lumen: 1.5, flow: 1.5, shear: 6.0, adversarial: "@adversarial_weight"}
    lr_scale: 0.08
    warmup_steps: 200
    decay_fraction: 0.7

scan: null  # simulates each scan in the data loader; null leaves that to `simulator`
simulator:
  _target_: relumen.flow.simulation.FlowBatchSimulator
cohort:
  _target_: relumen.training.Cohort
  find_cases: {_target_: relumen.flow.data.find_pairs, _mode_: callable}
  load_case: {_target_: relumen.flow.data.load_reference, _mode_: callable}
  dataset_dir: "@dataset_dir"
  validation: "@validation"
  test: "@test"
  seed: "@seed"
neighbour_probability: 0.4
training_dataset:
  _target_: relumen.flow.training.FlowPatchDataset
  flows: $@cohort.training
  length: "@samples_per_epoch"
  size: "@patch_size"
  acquisition: "@scan"
  seed: "@seed"
  min_lumen_fraction: "@min_fluid"
  stored_scan_probability: "@stored_share"
  neighbour_probability: "@neighbour_probability"
validation_dataset:
  _target_: relumen.flow.training.FlowPatchDataset
  flows: $@cohort.validation
  length: "@validation_samples"
  size: "@patch_size"
  acquisition: "@scan"
  min_lumen_fraction: "@min_fluid"
  stored_scan_probability: "@stored_share"

mlflow:
  _target_: relumen.tracking.MlflowRun
  experiment: 4dflow_wgan
  output_dir: "@output_dir"
  tracking_uri: "@tracking_uri"
ema_decay: 0.995
max_gradient_norm: 5.0
train:
  dataset: "@training_dataset"
  inferer: {_target_: SimpleInferer}
  trainer:
    _target_: relumen.training.StagedTrainer
    inferer: "@train::inferer"
    max_epochs: null  # limit over all stages, after which the run can be resumed
    distributed: false
    model:
      _target_: relumen.flow.models.TrainingModel
      network: "@network"
    simulator: "@simulator"
    losses: "@terms"
    metrics:
      mre: {_target_: relumen.flow.training.compute_mean_relative_error, _mode_: callable}
      dice: {_target_: relumen.flow.training.compute_lumen_dice, _mode_: callable}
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
        plot_samples: {_target_: relumen.flow.training.plot_samples, _mode_: callable}

initialize:
  - $sys.path.insert(0, os.path.abspath(str(@bundle_root)))  # a built bundle contains the package
  - {_target_: relumen.bundle.initialise_run, bundle_root: "@bundle_root"}
  - $torch.manual_seed(@seed)
run:
  - _target_: relumen.training.train_tracked
    trainer: "@train::trainer"
    run: "@mlflow"
    output_dir: "@output_dir"
