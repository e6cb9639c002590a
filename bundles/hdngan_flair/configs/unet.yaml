# Overlay on train.yaml: a U-Net with 38% of the operations. No weights ship for it.
network_def::unet: true
learning_rate: 0.002
bias_learning_rate: 0.0012
stages::0::lr_scale: 0.75
# These prevent dead ReLUs in its low-resolution levels.
optimizers::0::weight_decay: 0.35
optimizers::0::max_fan_in: 432
optimizers::0::mean_step_scale: 0.1
