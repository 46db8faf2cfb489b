// Usage: runner PTE INPUT PREFIX. Two inferences, of which the first is the warm-up.

#include <executorch/devtools/etdump/etdump_flatcc.h>
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>
#include <executorch/runtime/platform/runtime.h>

#include <fstream>

namespace executorch::extension::threadpool {
struct ThreadPool {
  bool _unsafe_reset_threadpool(uint32_t threads);
};
ThreadPool* get_threadpool();
}  // namespace executorch::extension::threadpool

using namespace executorch;

int main(int, char** argv) {
  const std::string prefix = argv[3];
  runtime::runtime_init();
  extension::threadpool::get_threadpool()->_unsafe_reset_threadpool(1);
  extension::Module module(argv[1], extension::Module::LoadMode::File, std::make_unique<etdump::ETDumpGen>());
  const auto meta = module.method_meta("forward")->input_tensor_meta(0);
  const auto input = extension::empty({meta->sizes().begin(), meta->sizes().end()}, meta->scalar_type());
  for (int i = 0; i < 2; i++) {
    std::ifstream(argv[2]).read(input->mutable_data_ptr<char>(), input->nbytes());
    const auto output = module.forward(input)->at(0).toTensor();
    std::ofstream(prefix + ".output").write(output.const_data_ptr<char>(), output.nbytes());
  }
  const auto trace = static_cast<etdump::ETDumpGen*>(module.event_tracer())->get_etdump_data();
  std::ofstream(prefix + ".etdp").write(static_cast<const char*>(trace.buf), trace.size);
}
