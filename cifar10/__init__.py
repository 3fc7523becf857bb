"""The CIFAR-10 multi-GPU tutorial."""
