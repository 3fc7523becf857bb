"""Where and how a run trains. What it learns is in recipes.py."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

from cifar10.errors import Cifar10Error, require_at_least, require_choice

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """Each field is the flag of the same name in docs/commands.md. None leaves the choice to us."""

    num_gpus: int = 1
    device: str = "auto"
    gpu_ids: Sequence[int | str] | None = None
    gpu_memory_mb: int | None = None
    xla: bool | None = None
    variable_update: str | None = None
    use_fp16: bool = False
    use_bf16: bool | None = None

    batch_size: int | None = None  # per tower
    max_steps: int | None = None
    epochs: float | None = None
    learning_rate: float | None = None
    seed: int = 0
    init_from: PathLike | None = None

    train_dir: PathLike | None = None
    log_frequency: int = 10
    checkpoint_steps: int | None = None
    log_device_placement: bool = False

    def __post_init__(self) -> None:
        counts = "num_gpus gpu_memory_mb batch_size max_steps log_frequency checkpoint_steps"
        for name in counts.split():
            require_at_least(name, getattr(self, name), 1)
        if not 0 <= self.seed < 2**31:
            raise Cifar10Error(f"--seed={self.seed} is out of range. Pass 0 to {2**31 - 1}.")
        for name in ("epochs", "learning_rate"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise Cifar10Error(f"--{name}={value} cannot be used. Pass a number above 0.")
        if self.max_steps is not None and self.epochs is not None:
            raise Cifar10Error("--max_steps and --epochs both set the length. Pass only one.")
        if self.use_fp16 and self.use_bf16:
            raise Cifar10Error("--use_fp16 and --use_bf16 both set the precision. Pass only one.")
        require_choice("device", self.device, ("auto", "gpu", "cpu"))
        if self.gpu_ids and self.device == "cpu":
            raise Cifar10Error("--gpu_ids names cards, but --device=cpu uses none. Pass only one.")
        if self.variable_update is not None:
            require_choice("variable_update", self.variable_update, ("cpu_average", "all_reduce"))
