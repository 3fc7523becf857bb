"""What `cifar10 doctor` looks at and tries."""
