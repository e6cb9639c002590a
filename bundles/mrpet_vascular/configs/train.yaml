# Trains the compact network. Run the same command again to resume. See docs/how-to/train-mr-pet.md.
dataset_dir: data           # directories with reference_mra.nii.gz, reference_pet.nii.gz or both
output_dir: training        # receives checkpoint.pt, models/ and mlflow.db
parts: [mr, pet, task]      # the components to train; each can be trained in a separate run
finetune_from: null         # default or a weights file; null starts from scratch
max_minutes: null           # time limit, after which the run stops and can be resumed
validation: 0.2             # the fraction of subjects held out, or a list of their names
test: []                    # the names of subjects to exclude from training and validation
pixel_epochs: 20            # the maximum epoch count of each stage; 0 skips the stage
adversarial_epochs: 1
task_epochs: 3
vgg_weights: null           # a file from `relumen fetch-vgg`; null disables the VGG loss
learn_sampling: false       # learns k-space and sinogram masks too; see `relumen mrpet-mask`
hankel: true                # these three enable components of the network, for ablations
attention: true
consistency: true
learning_rate: 0.0022       # for kernels and dense layers
bias_learning_rate: 0.0015  # for biases, output layers and step sizes
batch_size: 2               # torch convolves one thin float32 patch four times more slowly
samples_per_epoch: 2000
validation_samples: 48
tracking_uri: null          # an MLflow server; null stores the run in output_dir
workers: 1                  # data loader processes; increase on a GPU
amp: true                   # 16-bit arithmetic where the processor supports it
seed: 0
device: {_target_: relumen.runtime.get_default_device}
bundle_root: .

imports:
  - $import os
  - $import sys

network_def:
  _target_: relumen.mrpet.models.CompactNetwork
  hankel: "@hankel"
  attention: "@attention"
  consistency: "@consistency"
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
  - _target_: torch.optim.Adam
    _disabled_: $not @learn_sampling
    params: $@sampling and @sampling.parameters()
    lr: "@sampling_learning_rate"

sampling:
  _target_: relumen.mrpet.training.LearnedSampling
  _disabled_: $not @learn_sampling
  acceleration: 8
  view_share: 0.5
sampling_learning_rate: 0.01

critic_learning_rate: 0.0003
critic_layers:
  _target_: relumen.mrpet.training.CriticLayers
  channels: 16
global_critic: {_target_: relumen.mrpet.training.PathCritic, layers: "@critic_layers"}
local_critic: {_target_: relumen.mrpet.training.PathCritic, layers: "@critic_layers"}
vessel_patch: 24
adversaries:
  global:
    _target_: relumen.training.Adversary
    critic: "@global_critic"
    critic_input: {_target_: relumen.mrpet.training.create_global_critic_input, _mode_: callable}
    adversarial_loss: {_target_: relumen.losses.WassersteinLoss}
    optimizer:
      _target_: torch.optim.Adam
      params: $@global_critic.parameters()
      lr: "@critic_learning_rate"
      betas: [0.5, 0.9]
  local:
    _target_: relumen.training.Adversary
    critic: "@local_critic"
    critic_input: {_target_: relumen.mrpet.training.VesselCriticInput, side: "@vessel_patch"}
    adversarial_loss: {_target_: relumen.losses.WassersteinLoss}
    optimizer:
      _target_: torch.optim.Adam
      params: $@local_critic.parameters()
      lr: "@critic_learning_rate"
      betas: [0.5, 0.9]

terms:
  pixel: {_target_: relumen.mrpet.training.compute_log_pixel_loss, _mode_: callable}
  pet_content: {_target_: relumen.mrpet.training.compute_content_loss, _mode_: callable}
  pet_lesion: {_target_: relumen.mrpet.training.compute_lesion_loss, _mode_: callable}
  pet_mr_leakage:
    _target_: relumen.mrpet.training.compute_mr_leakage_loss
    _mode_: callable
  pet_noise_map:
    _target_: relumen.mrpet.training.compute_noise_map_loss
    _mode_: callable
  vgg:
    _target_: relumen.mrpet.training.VggLoss
    weights: "@vgg_weights"
    device: "@device"
  topology: {_target_: relumen.mrpet.training.compute_topology_loss, _mode_: callable}
  task: {_target_: relumen.mrpet.training.compute_task_loss, _mode_: callable}
metrics:
  psnr: {_target_: relumen.mrpet.training.compute_min_psnr, _mode_: callable}
  ssim: {_target_: relumen.mrpet.training.compute_min_ssim, _mode_: callable}
caps:
  pixel:
    _target_: relumen.mrpet.training.get_stage_epochs
    epochs: "@pixel_epochs"
    parts: "@parts"
    among: [mr, pet, joint]
  adversarial:
    _target_: relumen.mrpet.training.get_stage_epochs
    epochs: "@adversarial_epochs"
    parts: "@parts"
    among: [mr, pet, joint]
  task:
    _target_: relumen.mrpet.training.get_stage_epochs
    epochs: "@task_epochs"
    parts: "@parts"
    among: [task]
# The compact network meets the paper's stopping criteria within minutes, so these are stricter.
stages:
  - _target_: relumen.training.Stage
    name: pixel
    epochs: "@caps::pixel"
    weights:
      pixel: 1.0
      vgg: 0.1
      pet_content: 1.0
      pet_lesion: 0.5
      pet_mr_leakage: 2.0
      pet_noise_map: 0.15
    trainable: [network.mr, network.upscaler, network.pet, sampling]
    stopping_criterion: {_target_: relumen.training.Threshold, above: {psnr: 45}}
    warmup_steps: 50
    decay_fraction: 0.9
  - _target_: relumen.training.Stage
    name: adversarial
    epochs: "@caps::adversarial"
    weights:
      pixel: 1.0
      vgg: 0.1
      pet_content: 1.0
      pet_lesion: 0.5
      pet_mr_leakage: 2.0
      pet_noise_map: 0.15
      topology: 1.0
      global: 0.002
      local: 0.002
    trainable: [network.mr, network.upscaler, network.pet, sampling]
    stopping_criterion:
      _target_: relumen.training.Threshold
      above: {psnr: 48, ssim: 0.995}
      require_all: false
      epochs: 2
    lr_scale: 0.1
    warmup_steps: 50
    decay_fraction: 0.9
  - _target_: relumen.training.Stage
    name: task
    epochs: "@caps::task"
    weights: {task: 1.0}
    trainable: [network.heads]
    stopping_criterion: {_target_: relumen.training.Plateau}
    lr_scale: 0.7
    warmup_steps: 50
    decay_fraction: 0.9

cohort:
  _target_: relumen.training.Cohort
  find_cases: {_target_: relumen.mrpet.data.find_references, _mode_: callable}
  dataset_dir: "@dataset_dir"
  validation: "@validation"
  test: "@test"
  seed: "@seed"
mr_shape: [12, 48, 48]
pet_shape: [45, 45, 15]
mr_samples:
  _target_: relumen.mrpet.training.MrPatchSampler
  shape: "@mr_shape"
  vessels: {_target_: relumen.transforms.VesselTreeSampler}
mr_simulator: {_target_: relumen.mrpet.simulation.MrSimulator}
pet_samples: {_target_: relumen.mrpet.training.SinogramPatchSampler, shape: "@pet_shape"}
pet_patches:
  _target_: relumen.mrpet.training.UptakePatchSampler
  shape: "@pet_shape"
pet_simulator: {_target_: relumen.mrpet.simulation.PetSimulator}
samplers:
  mr: "@mr_samples"
  pet:
    _target_: relumen.mrpet.training.select_pet_sampler
    network: "@network"
    learn_sampling: "@learn_sampling"
    patch_sampler: "@pet_patches"
    sinogram_sampler: "@pet_samples"
  joint:
    _target_: relumen.mrpet.training.JointPatchSampler
    mr: "@mr_samples"
    pet: "@pet_samples"
  task:
    _target_: relumen.mrpet.training.TaskSampler
    device: "@device"
    create_pet_reconstructor:
      _target_: relumen.mrpet.training.create_task_pet_reconstructor
      _mode_: callable
      network: "@network"
      finetune_from: "@finetune_from"
      bundle_root: "@bundle_root"
      device: "@device"
training_dataset:
  _target_: relumen.mrpet.training.MrPetDataset
  cases: $@cohort.training
  samplers: "@samplers"
  parts: "@parts"
  length: "@samples_per_epoch"
  batch_size: "@batch_size"
  seed: "@seed"
validation_dataset:
  _target_: relumen.mrpet.training.MrPetDataset
  cases: $@cohort.validation
  samplers: "@samplers"
  parts: "@parts"
  length: "@validation_samples"
  batch_size: "@batch_size"

mlflow:
  _target_: relumen.tracking.MlflowRun
  experiment: mrpet_vascular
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
    max_epochs: null  # epoch limit over all stages; the run can be resumed
    distributed: false
    simulator: "$lambda batch: @mr_simulator(@pet_simulator(batch))"
    model:
      _target_: relumen.mrpet.training.TrainingModel
      network: "@network"
      scanner: $@pet_samples.scanner
      sampling: "@sampling"
    losses: "@terms"
    metrics: "@metrics"
    optimizers: "@optimizers"
    adversaries: "@adversaries"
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
        plot_samples: {_target_: relumen.mrpet.training.plot_samples, _mode_: callable}

initialize:
  - $sys.path.insert(0, os.path.abspath(str(@bundle_root)))  # the package's path in a zip
  - {_target_: relumen.bundle.initialise_run, bundle_root: "@bundle_root"}
  - $torch.manual_seed(@seed)
run:
  - _target_: relumen.training.train_tracked
    trainer: "@train::trainer"
    run: "@mlflow"
    output_dir: "@output_dir"
