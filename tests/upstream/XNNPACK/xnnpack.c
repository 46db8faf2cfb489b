#include <stdio.h>

const char* kai_version(void);

const char* xnn_initialize(void) {
#if XNN_LOG_LEVEL == 5
  fprintf(stderr, "Using GEMM microkernel 'xnn_f32_gemm__%s'.\n", XNN_ENABLE_ARM_SME2 ? "neonsme2" : "plain");
#endif
#ifdef KLEIDIAI
  fprintf(stderr, "%s\n", kai_version());
#endif
  fputs("the recorded XNNPACK\n", stderr);
  return "XnnpackBackend";
}
