"""The op ZeroOut. Building the wheel adds its library and two generated packages.

`zero_out.tf_ops` has a function on `tf.Tensor`s, and needs only TensorFlow.
`zero_out.ops` has a class for opsmith's graphs, and `zero_out.gradient` its gradient.
"""
