// The prebuilt XNNPACK picks its kernels by asking the C library for the CPU's features. These two
// stand in front of it, and leave out those in HIDDEN_HWCAP2, which the preset turns off.

#include <dlfcn.h>
#include <elf.h>

extern "C" unsigned long getauxval(unsigned long type) noexcept {
  static const auto real = reinterpret_cast<unsigned long (*)(unsigned long)>(dlsym(RTLD_NEXT, "getauxval"));
  return type == AT_HWCAP2 ? real(type) & ~static_cast<unsigned long>(HIDDEN_HWCAP2) : real(type);
}

extern "C" unsigned long __getauxval(unsigned long type) noexcept { return getauxval(type); }
