summary: Lightning's Trainer accumulates, clips, validates, and lowers the rate on a synchronised loss.
command: [python3, lightning_module.py]
requires: [torch, lightning, torchmetrics]
worlds: [2, 4]
