"""The run folder: its record, checkpoints and metrics, and choosing and resuming one."""
