"""The ways to update variables. They differ in where the variables live and where towers meet.

Tutorial: docs/tutorial.md#all-reduce
"""

from contextlib import AbstractContextManager
from typing import Protocol

import keras
import tensorflow as tf

from cifar10.parallel.shards import Tower
from cifar10.parallel.towers import (
    StepResult,
    TowerFunction,
    average_gradients,
    run_tower,
    tower_function,
    train_step,
)
from cifar10.parallel.workers import Workers
from cifar10.state import TrainState


class VariableUpdate(Protocol):
    def scope(self) -> AbstractContextManager[object]:
        """The scope in which to create the TrainState."""

    def step(
        self,
        state: TrainState,
        towers: list[Tower],
        compute: TowerFunction,
        images: tf.Tensor,
        labels: tf.Tensor,
        rate: tf.Tensor,
    ) -> StepResult:
        """Make one update from this process's part of a global batch."""


class CpuAverage:
    """One set of variables, on the CPU, where the towers meet: towers.py."""

    step = staticmethod(train_step)

    def scope(self) -> AbstractContextManager[object]:
        return tf.device("/CPU:0")


class AllReduce:
    """A copy of the variables on each device. All get the same gradient, so all stay the same."""

    def __init__(self, strategy: tf.distribute.Strategy, total_towers: int) -> None:
        self.strategy = strategy
        self.total_towers = total_towers

    def scope(self) -> AbstractContextManager[object]:
        return self.strategy.scope()

    def step(
        self,
        state: TrainState,
        towers: list[Tower],
        compute: TowerFunction,
        images: tf.Tensor,
        labels: tf.Tensor,
        rate: tf.Tensor,
    ) -> StepResult:
        replicas = len(self.strategy.extended.worker_devices)

        def replica_step(replica: int) -> StepResult:
            mine = towers[replica::replicas]  # just one, unless towers outnumber the replicas
            results = [run_tower(state, tower, compute, images, labels) for tower in mine]
            places = [tower.index for tower in mine]
            gradients, statistics, losses, overflows = all_reduce(
                average_gradients([result.gradients for result in results], mine),
                average_gradients([result.statistics for result in results], mine),
                self._spread([result.loss for result in results], places),
                self._spread([tf.cast(~result.finite, tf.float32) for result in results], places),
            )
            state.update(gradients, statistics, rate)
            return StepResult(losses, tf.equal(overflows, 0), gradients)

        numbers = self.strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group % replicas
        )
        return self.strategy.experimental_local_results(
            self.strategy.run(replica_step, args=(numbers,))
        )[0]

    def _spread(self, values: list[tf.Tensor], places: list[int]) -> tf.Tensor:
        """Put each tower's value in its own place among zeros, so that a sum collects them all."""
        known = dict(zip(places, values, strict=True))
        return tf.stack([known.get(index, 0.0) for index in range(self.total_towers)])


def all_reduce(*parts: object) -> tuple[tf.Tensor, ...]:
    """Sum over all replicas of all workers, and give each of them the result."""
    return tf.distribute.get_replica_context().all_reduce("SUM", parts)


def mirrored_strategy(devices: list[str]) -> tf.distribute.Strategy:
    distinct = list(dict.fromkeys(devices))
    on_gpus = "GPU" in devices[0]
    # Left to itself the strategy uses NCCL on GPUs, and warns that CPUs cannot.
    summing = None if on_gpus else tf.distribute.ReductionToOneDevice()
    return tf.distribute.MirroredStrategy(distinct, cross_device_ops=summing)


def update_mode(name: str, devices: list[str], workers: Workers | None = None) -> VariableUpdate:
    if name == "cpu_average":
        return CpuAverage()
    workers = workers or Workers()
    return AllReduce(workers.strategy or mirrored_strategy(devices), workers.count * len(devices))


def compile_step(
    mode: VariableUpdate, model: keras.Model, state: TrainState, towers: list[Tower], xla: bool
) -> tf.types.experimental.PolymorphicFunction:
    """Trace the step into one graph, in which TensorFlow runs the towers side by side."""
    compute = tower_function(model, state, xla)

    def step(images: tf.Tensor, labels: tf.Tensor, rate: tf.Tensor) -> StepResult:
        with tf.device("/CPU:0"):
            return mode.step(state, towers, compute, images, labels, rate)

    return tf.function(step, autograph=False)
