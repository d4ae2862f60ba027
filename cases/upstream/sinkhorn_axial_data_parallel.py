"""A language model with axial positional encodings trains under DataParallel."""

import fractions
import math

import torch
import torch.nn.functional as F

# Stand-in: the package needs this function, which Python 3.9 removed.
fractions.gcd = lambda a, b: math.gcd(int(a), int(b))

from sinkhorn_transformer import SinkhornTransformerLM  # noqa: E402

torch.manual_seed(0)
model = SinkhornTransformerLM(32, dim=16, max_seq_len=16, depth=1, heads=2, bucket_size=4)
model = torch.nn.DataParallel(model.cuda())
opt = torch.optim.SGD(model.parameters(), 0.1)
for tokens in torch.randint(32, (3, 4, 16)).cuda():
    loss = F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    loss.backward()
    opt.step()
    opt.zero_grad()
print(f"last loss {loss.item():.6f}")
