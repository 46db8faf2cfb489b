// Prints the backends and operators that the linked libraries register, one a line.

#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/kernel/operator_registry.h>

#include <cstdio>

int main() {
  using namespace executorch::runtime;
  for (size_t i = 0; i < get_num_registered_backends(); i++) printf("backend %s\n", *get_backend_name(i));
  for (const Kernel& kernel : get_registered_kernels()) printf("operator %s\n", kernel.name_);
}
