# Overlay on train.yaml: all three stages in a few seconds, for tests.
pixel_epochs: 1
adversarial_epochs: 1
task_epochs: 1
mr_shape: [8, 24, 24]
pet_shape: [17, 17, 9]
vessel_patch: 16
amp: false  # bfloat16 convolutions can give NaN gradients on features two voxels deep
batch_size: 1
samples_per_epoch: 2
validation_samples: 1
workers: 0
mr_samples::vessels::volume_count: 1
mr_samples::vessels::volume_size: 24
mr_samples::shape_factors: [[1, 1, 1]]
mr_samples::angiogram_probability: 1.0
mr_samples::fine_probability: 1.0
