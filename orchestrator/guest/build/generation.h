// Greedy generation, for runner.cpp's `--max_new_tokens`. It needs no tokenizer: the host turns text into tokens.
//
// The first input file holds the prompt's tokens as int64. A second may hold the tokens that the eager model chose.
// Output 0 is the tokens generated. Output 1 is the float32 logits before each of the eager model's tokens when the
// model is fed those, so that one different choice does not spoil all that follow.

#pragma once

#ifdef ET_EVENT_TRACER_ENABLED
#include <executorch/devtools/etdump/etdump_flatcc.h>
#endif
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

namespace generation {

namespace runtime = executorch::runtime;
using executorch::aten::ScalarType;
using executorch::extension::Module;
using executorch::extension::TensorPtr;
using Tokens = std::vector<int64_t>;
using Logits = std::vector<float>;

// It is on for one call of each generation, so that a trace holds just that.
inline bool tracing = true;

#ifdef ET_EVENT_TRACER_ENABLED
class Tracer : public executorch::etdump::ETDumpGen {
 public:
  void create_event_block(const char* name) override {
    if (tracing) ETDumpGen::create_event_block(name);
  }
  runtime::EventTracerEntry start_profiling(const char* name, runtime::ChainID chain, runtime::DebugHandle handle) override {
    return tracing ? ETDumpGen::start_profiling(name, chain, handle) : runtime::EventTracerEntry{};
  }
  void end_profiling(runtime::EventTracerEntry entry) override {
    if (tracing) ETDumpGen::end_profiling(entry);
  }
  runtime::EventTracerEntry start_profiling_delegate(const char* name, runtime::DelegateDebugIntId id) override {
    return tracing ? ETDumpGen::start_profiling_delegate(name, id) : runtime::EventTracerEntry{};
  }
  void end_profiling_delegate(runtime::EventTracerEntry entry, const void* metadata, size_t size) override {
    if (tracing) ETDumpGen::end_profiling_delegate(entry, metadata, size);
  }
  void log_profiling_delegate(
      const char* name, runtime::DelegateDebugIntId id, et_timestamp_t start, et_timestamp_t end, const void* metadata,
      size_t size) override {
    if (tracing) ETDumpGen::log_profiling_delegate(name, id, start, end, metadata, size);
  }
};

inline std::unique_ptr<runtime::EventTracer> tracer() { return std::make_unique<Tracer>(); }
#else
inline std::unique_ptr<runtime::EventTracer> tracer() { return nullptr; }
#endif

// One text on its way through a method that takes (tokens, position), or with no cache all the tokens so far.
class Text {
 public:
  Text(Module& module, const std::string& method, const Tokens& prompt)
      : module_(module), method_(method), meta_(module.method_meta(method).get()), tokens_(prompt) {}

  void add(int64_t token) { tokens_.push_back(token); }

  // Feeds what the model has not seen, as many tokens a call as it takes, and returns the logits of the next one.
  Logits next() {
    const bool has_cache = meta_.num_inputs() == 2;
    if (!has_cache) fed_ = 0;
    const size_t most = has_cache ? width(0) : tokens_.size();
    Logits logits;
    while (fed_ < tokens_.size()) {
      const size_t count = std::min(most, tokens_.size() - fed_);
      std::vector<TensorPtr> inputs = {tensor(0, {tokens_.begin() + fed_, tokens_.begin() + fed_ + count})};
      if (has_cache) {  // The first token's position, or each one's.
        Tokens positions(std::min(count, width(1)));
        std::iota(positions.begin(), positions.end(), fed_);
        inputs.push_back(tensor(1, positions));
      }
      const auto outputs = module_.execute(method_, std::vector<runtime::EValue>(inputs.begin(), inputs.end()));
      ET_CHECK_MSG(
          outputs.ok(), "At position %zu, execution of method %s failed with status 0x%x", fed_, method_.c_str(),
          unsigned(outputs.error()));
      fed_ += count;
      if (fed_ == tokens_.size()) logits = last_row(outputs->back().toTensor());
    }
    return logits;
  }

 private:
  size_t width(size_t input) const {
    const auto sizes = meta_.input_tensor_meta(input)->sizes();
    return sizes.empty() ? 1 : sizes[sizes.size() - 1];
  }

  TensorPtr tensor(size_t input, const Tokens& values) const {
    const auto info = meta_.input_tensor_meta(input).get();
    std::vector<int32_t> sizes(info.sizes().size(), 1);
    if (!sizes.empty()) sizes.back() = values.size();
    const size_t each = runtime::elementSize(info.scalar_type());
    std::vector<uint8_t> data(values.size() * each);
    for (size_t i = 0; i < values.size(); i++) memcpy(&data[i * each], &values[i], each);  // Little-endian.
    return executorch::extension::make_tensor_ptr(sizes, std::move(data), {}, {}, info.scalar_type());
  }

  template <typename T>
  static Logits last_row_of(const executorch::aten::Tensor& logits) {
    const T* end = logits.const_data_ptr<T>() + logits.numel();
    return Logits(end - logits.size(logits.dim() - 1), end);
  }

  static Logits last_row(const executorch::aten::Tensor& logits) {
    if (logits.scalar_type() == ScalarType::Half) return last_row_of<executorch::aten::Half>(logits);
    if (logits.scalar_type() == ScalarType::BFloat16) return last_row_of<executorch::aten::BFloat16>(logits);
    ET_CHECK_MSG(logits.scalar_type() == ScalarType::Float, "The method's output is no logits");
    return last_row_of<float>(logits);
  }

  Module& module_;
  const std::string method_;
  const runtime::MethodMeta meta_;
  Tokens tokens_;
  size_t fed_ = 0;
};

inline Tokens tokens_of(const std::string& file) {
  Tokens tokens(file.size() / sizeof(int64_t));
  ET_CHECK_MSG(!tokens.empty(), "Could not prepare inputs: 0x12 (a file holds no token)");
  memcpy(tokens.data(), file.data(), tokens.size() * sizeof(int64_t));
  return tokens;
}

// The logits before each of `tokens`, one row after another.
inline Logits forced(Text text, const Tokens& tokens) {
  Logits rows;
  for (const int64_t token : tokens) {
    const Logits row = text.next();
    rows.insert(rows.end(), row.begin(), row.end());
    text.add(token);
  }
  return rows;
}

// Generates `count` tokens and logs how long that took. One more call is then traced, so tracing slows no other.
inline Tokens timed(Text text, int count, int execution, int executions) {
  using Clock = std::chrono::steady_clock;
  using Milliseconds = std::chrono::duration<double, std::milli>;
  Tokens tokens;
  const auto choose = [&] {
    const Logits logits = text.next();
    text.add(tokens.emplace_back(std::max_element(logits.begin(), logits.end()) - logits.begin()));
  };
  tracing = false;
  const auto start = Clock::now();
  choose();
  const auto first = Clock::now();
  while (tokens.size() < size_t(count)) choose();
  const auto last = Clock::now();
  tracing = true;
  text.next();
  [[maybe_unused]] const Milliseconds to_first = first - start, others = last - first, traced = Clock::now() - last;
  ET_LOG(Info, "Generation %d of %d: first token %f ms, the others %f ms", execution, executions, to_first.count(), others.count());
  ET_LOG(Info, "Iteration %d of %d: %f ms", execution, executions, traced.count());
  return tokens;
}

}  // namespace generation
