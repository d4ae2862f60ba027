summary: A vision transformer with stochastic depth recomputes each block in its backward pass.
command: [python3, recomputed_activations.py]
requires: [torch]
worlds: [2, 4]
