summary: A ResNet with local BatchNorm keeps a moving average, and tests it on shares without padding.
command: [python3, resnet_with_ema.py]
requires: [torch]
worlds: [2, 4]
