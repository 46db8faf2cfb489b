// A runner for a release wheel's C++ SDK, which ships none, for inputs whose size varies, and for prompts. It takes the
// flags of ExecuTorch's own `executor_runner` and writes the same files and timing lines, so the host drives both alike.

#ifdef ET_EVENT_TRACER_ENABLED
#include <executorch/devtools/etdump/etdump_flatcc.h>
#endif
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>
#include <executorch/runtime/platform/runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <type_traits>
#include <vector>

#include "generation.h"

// The SDK exports these but leaves out their header.
namespace executorch::extension::threadpool {
class ThreadPool {
 public:
  bool _unsafe_reset_threadpool(uint32_t threads);
};
ThreadPool* get_threadpool();
}  // namespace executorch::extension::threadpool

namespace {

using executorch::aten::ScalarType;
using executorch::extension::Module;
using executorch::extension::TensorPtr;
using executorch::runtime::Error;
using executorch::runtime::EValue;
using executorch::runtime::MethodMeta;
using executorch::runtime::Tag;
using Flags = std::map<std::string, std::string>;

// These are among the flags only when given. An emulated count includes the instructions of malloc, which depend on all
// that was allocated before, so a run that uses none of them must allocate nothing for them.
constexpr const char* kOptional[] = {"data_path", "earlier_calls", "input_shapes", "max_new_tokens"};

Flags parse_flags(int argc, char** argv) {
  Flags flags = {
      {"model_path", "model.pte"}, {"inputs", ""},        {"output_file", ""},
      {"num_executions", "1"},     {"cpu_threads", "-1"}, {"etdump_path", "model.etdump"},
      {"method_name", ""},
  };
  for (int i = 1; i < argc; i++) {
    const std::string argument = argv[i];
    const size_t start = std::min(argument.find_first_not_of('-'), argument.size()), equals = argument.find('=');
    const std::string name = argument.substr(start, equals - start);
    const bool known = flags.count(name) || std::count(std::begin(kOptional), std::end(kOptional), name);
    if (start == 0 || !known || (equals == std::string::npos && i + 1 == argc)) {
      if (name != "help") fprintf(stderr, "ERROR: unknown command line flag '%s'\n", name.c_str());
      for (const auto& [each, value] : flags) fprintf(stderr, "  --%s=%s\n", each.c_str(), value.c_str());
      for (const char* each : kOptional) fprintf(stderr, "  --%s=\n", each);
      exit(1);
    }
    flags[name] = equals == std::string::npos ? argv[++i] : argument.substr(equals + 1);
  }
  return flags;
}

std::vector<std::string> read_files(const std::string& comma_separated) {
  std::vector<std::string> contents;
  std::istringstream paths(comma_separated);
  for (std::string path; std::getline(paths, path, ',');) {
    std::ifstream file(path, std::ios::binary);
    ET_CHECK_MSG(file.good(), "Failed to open input file: %s", path.c_str());
    std::ostringstream content;
    content << file.rdbuf();
    contents.push_back(content.str());
  }
  return contents;
}

using Shape = std::vector<int32_t>;

// From `1x3x8x8,,2`. An input with none has the shape that its method declares, which is its largest.
std::vector<Shape> parse_shapes(const std::string& comma_separated) {
  std::vector<Shape> shapes;
  std::istringstream texts(comma_separated);
  for (std::string text; std::getline(texts, text, ',');) {
    std::istringstream sizes(text);
    shapes.emplace_back();
    for (std::string size; std::getline(sizes, size, 'x');) shapes.back().push_back(atoi(size.c_str()));
  }
  return shapes;
}

void write_file(const std::string& path, const void* data, size_t size) {
  FILE* file = fopen(path.c_str(), "wb");
  const bool written = file && fwrite(data, 1, size, file) == size && fclose(file) == 0;
  ET_CHECK_MSG(written, "Failed to write %s: %s", path.c_str(), strerror(errno));
}

// A method's inputs: the bytes of one file each, or all ones when no file is given.
class Inputs {
 public:
  Inputs(const MethodMeta& meta, const std::vector<std::string>& files, const std::vector<Shape>& shapes) {
    ET_CHECK_MSG(
        files.empty() || files.size() == meta.num_inputs(), "Could not prepare inputs: 0x12 (%zu files for %zu inputs)",
        files.size(), meta.num_inputs());
    for (size_t i = 0; i < meta.num_inputs(); i++) {
      const std::string* file = files.empty() ? nullptr : &files[i];
      const Shape* shape = i < shapes.size() && !shapes[i].empty() ? &shapes[i] : nullptr;
      switch (meta.input_tag(i).get()) {
        case Tag::Tensor: values.emplace_back(*tensor(meta.input_tensor_meta(i).get(), file, shape)); break;
        case Tag::Int: values.emplace_back(scalar<int64_t>(file)); break;
        case Tag::Double: values.emplace_back(scalar<double>(file)); break;
        case Tag::Bool: values.emplace_back(scalar<bool>(file)); break;
        case Tag::String:
          values.emplace_back(&strings_.emplace_back(file ? file->data() : "", file ? file->size() : 0));
          break;
        default: values.emplace_back();
      }
    }
  }

  std::vector<EValue> values;

 private:
  static void copy(const std::string& file, void* to, size_t size) {
    ET_CHECK_MSG(file.size() == size, "Could not prepare inputs: 0x12 (%zu bytes, not %zu)", file.size(), size);
    if (size) memcpy(to, file.data(), size);
  }

  template <typename T>
  static T scalar(const std::string* file) {
    T value = 1;
    if (file) copy(*file, &value, sizeof value);
    return value;
  }

  TensorPtr tensor(const executorch::runtime::TensorInfo& info, const std::string* file, const Shape* shape) {
    const Shape sizes = shape ? *shape : Shape(info.sizes().begin(), info.sizes().end());
    ET_CHECK_MSG(sizes.size() == info.sizes().size(), "Could not prepare inputs: 0x12 (a shape of the wrong rank)");
    size_t bytes = executorch::runtime::elementSize(info.scalar_type());
    for (size_t axis = 0; axis < sizes.size(); axis++) {
      ET_CHECK_MSG(
          sizes[axis] >= 0 && sizes[axis] <= info.sizes()[axis],
          "Could not prepare inputs: 0x12 (size %d is outside its range, which ends at %d)", sizes[axis],
          info.sizes()[axis]);
      bytes *= sizes[axis];
    }
    std::vector<uint8_t> data(bytes);
    if (file) {
      copy(*file, data.data(), data.size());
    } else if (!data.empty()) {
      memcpy(data.data(), executorch::extension::ones(sizes, info.scalar_type())->const_data_ptr(), data.size());
    }
    return tensors_.emplace_back(executorch::extension::make_tensor_ptr(
        sizes, std::move(data), {info.dim_order().begin(), info.dim_order().end()}, {}, info.scalar_type()));
  }

  std::vector<TensorPtr> tensors_;
  std::deque<executorch::aten::ArrayRef<char>> strings_;
};

void write_outputs(const std::vector<EValue>& outputs, const std::string& base) {
  for (size_t i = 0; i < outputs.size(); i++) {
    const std::string path = base + "-" + std::to_string(i) + ".bin";
    const auto write_scalar = [&](auto value) { write_file(path, &value, sizeof value); };
    if (outputs[i].isTensor()) write_file(path, outputs[i].toTensor().const_data_ptr(), outputs[i].toTensor().nbytes());
    if (outputs[i].isInt()) write_scalar(outputs[i].toInt());
    if (outputs[i].isDouble()) write_scalar(outputs[i].toDouble());
    if (outputs[i].isBool()) write_scalar(outputs[i].toBool());
  }
}

// A program with one method loaded.
struct Loaded {
  Loaded(Flags& flags, std::unique_ptr<executorch::runtime::EventTracer> tracer)
      : module(
            !flags.count("data_path")
                ? Module(flags["model_path"], Module::LoadMode::File, std::move(tracer))
                : Module(flags["model_path"], flags["data_path"], Module::LoadMode::File, std::move(tracer))) {
    if (module.load() != Error::Ok) {
      ET_LOG(Error, "Failed to parse model file %s", flags["model_path"].c_str());
      exit(1);
    }
    method = flags["method_name"].empty() ? *module.program()->get_method_name(0) : flags["method_name"];
    const Error loaded = module.load_method(method);
    ET_CHECK_MSG(loaded == Error::Ok, "Loading of method %s failed with status 0x%x", method.c_str(), unsigned(loaded));
  }

  void write_trace([[maybe_unused]] const std::string& path) {
#ifdef ET_EVENT_TRACER_ENABLED
    const auto trace = static_cast<executorch::etdump::ETDumpGen*>(module.event_tracer())->get_etdump_data();
    write_file(path, trace.buf, trace.size);
    free(trace.buf);
#endif
  }

  Module module;
  std::string method;
};

// With all its methods in one set of arenas, as those of a program that shares state between them must be.
template <typename M = Module>
std::unique_ptr<M> with_shared_arenas(Flags& flags) {
  using std::nullptr_t, std::string;
  constexpr auto mode = M::LoadMode::File;
  if constexpr (std::is_constructible_v<M, string, decltype(mode), nullptr_t, nullptr_t, nullptr_t, bool>) {
    if (!flags.count("data_path")) return std::make_unique<M>(flags["model_path"], mode, nullptr, nullptr, nullptr, true);
    return std::make_unique<M>(flags["model_path"], flags["data_path"], mode, nullptr, nullptr, nullptr, true);
  }
  ET_CHECK_MSG(false, "This revision's Module cannot share state between methods");
  return nullptr;
}

// Calls each method of `--earlier_calls`, and then the one to check. Each call takes the next of the input files.
void call_in_turn(Flags& flags) {
  Loaded last(flags, nullptr);
  std::vector<std::string> methods;
  std::istringstream names(flags["earlier_calls"]);
  for (std::string name; std::getline(names, name, ',');) methods.push_back(name);
  const bool is_alone = size_t(std::count(methods.begin(), methods.end(), last.method)) == methods.size();
  methods.push_back(last.method);
  const std::unique_ptr<Module> shared = is_alone ? nullptr : with_shared_arenas(flags);
  Module& module = is_alone ? last.module : *shared;
  for (const std::string& method : methods) {  // Loading one resets the state that it shares.
    const Error loaded = module.load_method(method);
    ET_CHECK_MSG(loaded == Error::Ok, "Loading of method %s failed with status 0x%x", method.c_str(), unsigned(loaded));
  }

  const std::vector<std::string> files = read_files(flags["inputs"]);
  auto shapes = parse_shapes(flags["input_shapes"]);
  shapes.resize(files.size());
  size_t first = 0;
  for (const std::string& method : methods) {
    const MethodMeta meta = module.method_meta(method).get();
    const size_t end = first + meta.num_inputs();
    ET_CHECK_MSG(end <= files.size(), "Could not prepare inputs: 0x12 (too few files for the earlier calls)");
    const Inputs inputs(meta, {files.begin() + first, files.begin() + end}, {shapes.begin() + first, shapes.begin() + end});
    const auto outputs = module.execute(method, inputs.values);
    ET_CHECK_MSG(outputs.ok(), "Execution of method %s failed with status 0x%x", method.c_str(), unsigned(outputs.error()));
    if (&method == &methods.back()) write_outputs(*outputs, flags["output_file"]);
    first = end;
  }
}

void generate(Flags& flags) {
  const std::vector<std::string> files = read_files(flags["inputs"]);
  const std::string output = flags["output_file"];
  ET_CHECK_MSG(!files.empty(), "Could not prepare inputs: 0x12 (--max_new_tokens needs a prompt in --inputs)");
  const generation::Tokens prompt = generation::tokens_of(files[0]);
  if (files.size() > 1 && !output.empty()) {
    Loaded own(flags, nullptr);  // A model may keep more than a cache that each position overwrites.
    const auto logits = generation::forced({own.module, own.method, prompt}, generation::tokens_of(files[1]));
    write_file(output + "-1.bin", logits.data(), logits.size() * sizeof logits[0]);
  }
  Loaded loaded(flags, generation::tracer());
  const int executions = atoi(flags["num_executions"].c_str()), count = atoi(flags["max_new_tokens"].c_str());
  for (int i = 1; i <= executions; i++) {
    const auto tokens = generation::timed({loaded.module, loaded.method, prompt}, count, i, executions);
    if (i == 1 && !output.empty()) write_file(output + "-0.bin", tokens.data(), tokens.size() * sizeof tokens[0]);
  }
  loaded.write_trace(flags["etdump_path"]);
}

}  // namespace

int main(int argc, char** argv) {
  executorch::runtime::runtime_init();
  Flags flags = parse_flags(argc, argv);
#ifdef ET_USE_THREADPOOL
  if (const int threads = atoi(flags["cpu_threads"].c_str()); threads > 0) {
    executorch::extension::threadpool::get_threadpool()->_unsafe_reset_threadpool(threads);
  }
#endif
  if (flags.count("max_new_tokens")) {
    generate(flags);
    return 0;
  }
  if (flags.count("earlier_calls")) {
    call_in_turn(flags);
    return 0;
  }

  std::unique_ptr<executorch::runtime::EventTracer> tracer;
#ifdef ET_EVENT_TRACER_ENABLED
  tracer = std::make_unique<executorch::etdump::ETDumpGen>();
#endif
  Loaded loaded(flags, std::move(tracer));
  Module& module = loaded.module;
  const std::string& method = loaded.method;

  const std::vector<std::string> files = read_files(flags["inputs"]);
  const auto shapes = flags.count("input_shapes") ? parse_shapes(flags["input_shapes"]) : std::vector<Shape>();
  const int executions = atoi(flags["num_executions"].c_str());
  double total_ms = 0;
  for (int i = 1; i <= executions; i++) {
    const Inputs inputs(module.method_meta(method).get(), files, shapes);  // Afresh: a model may overwrite them.
    const auto start = std::chrono::steady_clock::now();
    const auto outputs = module.execute(method, inputs.values);
    const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
    ET_CHECK_MSG(outputs.ok(), "Execution of method %s failed with status 0x%x", method.c_str(), unsigned(outputs.error()));
    ET_LOG(Info, "Iteration %d of %d: %f ms", i, executions, took.count());
    total_ms += took.count();
    if (i == executions && !flags["output_file"].empty()) write_outputs(*outputs, flags["output_file"]);
  }
  ET_LOG(Info, "Model executed successfully %d time(s) in %f ms.", executions, total_ms);

  loaded.write_trace(flags["etdump_path"]);
  return 0;
}
