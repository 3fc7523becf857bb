"""The one exception that means "fix your input", as opposed to a bug in this package."""


class Cifar10Error(Exception):
    """Something the user can put right. The message names the cause and the fix."""
