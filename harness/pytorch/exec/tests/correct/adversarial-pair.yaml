summary: A GAN has two DDP models, two optimizers, spectral normalisation, and noise seeded by rank.
command: [python3, adversarial_pair.py]
requires: [torch]
worlds: [2, 4]
