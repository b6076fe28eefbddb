"""Networks: the contract of backbones, splitting and weights."""
