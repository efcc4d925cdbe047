"""Calibrate a grid of sensors, by asking that each tensor it records be of CP rank 2."""

import torch

import polyad

torch.manual_seed(0)
factors = [torch.randn(16, size, 2) for size in (10, 9, 8)]
clean = torch.einsum("bir,bjr,bkr->bijk", *factors)
gains = torch.exp(0.3 * torch.randn(9, 8))  # an unknown gain for each sensor, which spoils the rank
observed = clean * gains

correction = torch.zeros(9, 8, requires_grad=True)
optimizer, model, losses = torch.optim.Adam([correction], 0.03), "auto", []
for _ in range(40):
    x = observed * correction.exp()
    model = polyad.cp(x, 2, batch_dims=1, init=model)  # starts from the last step's model
    loss = (x - model.to_tensor()).square().sum() / x.square().sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(f"loss: first {losses[0]:.5f}, last {losses[-1]:.5f}")
