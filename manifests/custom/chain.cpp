// The C++ half of chain.py's delegate. Its payload has one letter for each operator.

#include <executorch/runtime/backend/interface.h>

#include <cmath>
#include <string_view>

namespace {

using namespace executorch::runtime;

class ChainBackend final : public BackendInterface {
 public:
  bool is_available() const override { return true; }

  Result<DelegateHandle*> init(BackendInitContext&, FreeableBuffer* payload, ArrayRef<CompileSpec>) const override {
    return payload;
  }

  Error execute(BackendExecutionContext&, DelegateHandle* handle, Span<EValue*> args) const override {
    const auto* payload = static_cast<FreeableBuffer*>(handle);
    const std::string_view codes(static_cast<const char*>(payload->data()), payload->size());
    const auto& in = args[0]->toTensor();
    auto& out = args[1]->toTensor();
    for (ssize_t i = 0; i < in.numel(); i++) {
      float value = in.const_data_ptr<float>()[i];
      for (const char code : codes) value = code == 's' ? std::sin(value) : -value;
      out.mutable_data_ptr<float>()[i] = value;
    }
    return Error::Ok;
  }
};

ChainBackend backend;
[[maybe_unused]] const Error registered = register_backend({"ChainBackend", &backend});

}  // namespace
