# Overlay on train.yaml: all stages in a few seconds, for tests.
noise_epochs: 1
smooth_epochs: 2
adversarial_epochs: 2
batch_size: 2
patch_size: 16
samples_per_epoch: 6
validation_samples: 2
phantoms: 0
vessels::volume_count: 1
vessels::volume_size: 24
