summary: A VAE samples inside its forward pass, sets no seed, and raises its KL weight step by step.
command: [python3, variational_autoencoder.py]
requires: [torch]
worlds: [2, 4]
