"""TensorFlow checkpoints of a session's variables and mutable tables."""
