summary: Two persistent loader workers crop, flip and add noise, drawing from three kinds of generator.
command: [python3, augmenting_workers.py]
requires: [torch, numpy]
worlds: [2, 4]
