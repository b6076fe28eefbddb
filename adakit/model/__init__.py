"""Networks: the contract of backbones, splitting, weights and engines."""
