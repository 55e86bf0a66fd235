"""Python values to and from TensorFlow's: dtypes, shapes, tensors, attrs, devices."""
