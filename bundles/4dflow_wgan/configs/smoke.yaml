# Overlay on train.yaml: both stages in a few seconds, for tests.
smooth_epochs: 1
adversarial_epochs: 1
batch_size: 2
patch_size: 8
critic_side: 16
samples_per_epoch: 4
validation_samples: 2
workers: 0
