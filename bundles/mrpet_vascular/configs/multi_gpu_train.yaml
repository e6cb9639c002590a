# Overlay on train.yaml, for torchrun. batch_size is per process.
train::trainer::distributed: true
