"""The built-in engines. Their forecasts are from DINOv2 ViT-S and ResNet-50 on two cores of an AMD EPYC."""
