import os

# On CPUs where oneDNN is the default, its kernels round differently in a graph and
# eagerly. TensorFlow reads this once, so it is set before any test runs.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
