"""Devices, the towers, and the tf.distribute modes."""
