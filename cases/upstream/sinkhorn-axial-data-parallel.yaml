summary: DataParallel's replicas read the original's axial weights, on device 0, through a helper.
source: https://github.com/lucidrains/sinkhorn-transformer/issues/17
seen_as: >-
  Under DataParallel, a batch of 4 failed with a device mismatch where a batch of 1 passed. Today's
  PyTorch says "Caught RuntimeError in replica 1 on device 1", and then "Expected all tensors to be
  on the same device, but found at least two devices, cuda:1 and cuda:0!"
model: replica-reads-original-device
command: [python3, sinkhorn_axial_data_parallel.py]
packages: [numpy==2.2.6]
faulty_packages: [sinkhorn-transformer==0.6.6]
fixed_packages: [sinkhorn-transformer==0.6.7]
virtual_gpus: 2
stand_ins: fractions.gcd, which Python 3.9 removed, is put back.
faulty: []
worlds: [1]
shows_from: 1
finding: error
mentions: "replica 1 on device 1. RuntimeError: Expected all tensors to be on the same device"
