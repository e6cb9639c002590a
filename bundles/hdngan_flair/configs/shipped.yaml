# Overlay on train.yaml: settings for the public scans of scripts/gather_flair_training_data.
validation: [2d_p09, M2208]
max_reference_noise: 0.09    # the noisiest scans measure 0.087, and are precleaned
noise_levels: [0.003, 0.3]   # below 1% too, so that a clean scan is left unchanged
subject_weights:
  {p07: 6, p19: 6, sub1: 5, P14: 4, studyforrest: 5, M2265: 2, cstar: 4, remind: 4, seg3d: 1.5, icbm152: 1.5}
