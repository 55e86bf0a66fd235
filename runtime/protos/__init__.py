"""TensorFlow's message types and their files: the layer below everything else."""
