// An op library with one op. build.sh compiles it.

#include <algorithm>
#include <cstdint>

#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf = tensorflow;

// opsmith makes the class from this: its signature, its types and its docstring.
REGISTER_OP("ZeroOut")
    .Input("values: T")
    .Output("zeroed: T")
    .Attr("T: {float, int32}")
    .Attr("keep: int >= 0 = 1")
    .SetShapeFn(tf::shape_inference::UnchangedShape)
    .Doc(R"(
Sets all but the first few elements of a tensor to zero.

values: A tensor of any shape.
zeroed: A tensor of the same shape.
keep: How many elements to keep, in row-major order.
)");

template <typename T>
class ZeroOutKernel : public tf::OpKernel {
 public:
  explicit ZeroOutKernel(tf::OpKernelConstruction* setup) : OpKernel(setup) {
    OP_REQUIRES_OK(setup, setup->GetAttr("keep", &keep_));
  }

  void Compute(tf::OpKernelContext* call) override {
    const tf::Tensor& values = call->input(0);
    tf::Tensor* zeroed = nullptr;
    OP_REQUIRES_OK(call, call->allocate_output(0, values.shape(), &zeroed));
    const int64_t size = values.NumElements();
    const int64_t kept = std::min(keep_, size);
    T* rest = std::copy_n(values.flat<T>().data(), kept, zeroed->flat<T>().data());
    std::fill_n(rest, size - kept, T{0});
  }

 private:
  int64_t keep_;
};

REGISTER_KERNEL_BUILDER(
    Name("ZeroOut").Device(tf::DEVICE_CPU).TypeConstraint<float>("T"),
    ZeroOutKernel<float>);
REGISTER_KERNEL_BUILDER(
    Name("ZeroOut").Device(tf::DEVICE_CPU).TypeConstraint<int32_t>("T"),
    ZeroOutKernel<int32_t>);
