// The kernel of model.py's custom operator.

#include <executorch/extension/kernel_util/make_boxed_from_unboxed_functor.h>

#include <cmath>

namespace {

using executorch::aten::Tensor;

Tensor& squash_out(executorch::runtime::KernelRuntimeContext&, const Tensor& x, double limit, Tensor& out) {
  for (ssize_t i = 0; i < x.numel(); i++) {
    const float value = x.const_data_ptr<float>()[i];
    out.mutable_data_ptr<float>()[i] = limit * value / (1 + std::abs(value));
  }
  return out;
}

}  // namespace

EXECUTORCH_LIBRARY(demo, "squash.out", squash_out);
