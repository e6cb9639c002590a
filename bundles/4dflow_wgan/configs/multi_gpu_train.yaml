# Overlay on train.yaml, for torchrun: batch_size applies to each process.
train::trainer::distributed: true
