// The least that a program of your own needs to be checked and timed as a runner: one float tensor in, and tensors out.

#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <chrono>
#include <cstdio>
#include <fstream>
#include <map>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  std::map<std::string, std::string> flags;
  for (int i = 1; i < argc; i++) {
    const std::string flag = argv[i];
    flags[flag.substr(0, flag.find('='))] = flag.substr(flag.find('=') + 1);
  }

  executorch::extension::Module module(flags["--model_path"]);
  if (module.load_forward() != executorch::runtime::Error::Ok) return 1;
  const auto declared = module.method_meta("forward")->input_tensor_meta(0);
  const auto input = executorch::extension::zeros({declared->sizes().begin(), declared->sizes().end()});
  std::ifstream(flags["--inputs"], std::ios::binary).read(input->mutable_data_ptr<char>(), input->nbytes());

  const int count = std::stoi(flags["--num_executions"]);
  for (int i = 1; i <= count; i++) {
    const auto start = std::chrono::steady_clock::now();
    const auto outputs = module.forward(input);
    const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
    if (!outputs.ok()) return 1;
    fprintf(stderr, "Iteration %d of %d: %f ms\n", i, count, took.count());
    for (size_t n = 0; i == count && flags.count("--output_file") && n < outputs->size(); n++) {
      const auto& output = outputs->at(n).toTensor();
      std::ofstream file(flags["--output_file"] + "-" + std::to_string(n) + ".bin", std::ios::binary);
      file.write(output.const_data_ptr<char>(), output.nbytes());
    }
  }
}
