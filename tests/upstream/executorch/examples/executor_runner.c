// Multiplies its input by the .pte's scale. It aborts on a .pte of any other commit's format.
#define _GNU_SOURCE
#include <executorch/runtime/executor/method.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "format.h"

const char* xnn_initialize(void);

static size_t slurp(const char* path, void* to, size_t room) {
  FILE* file = fopen(path, "rb");
  if (!file) abort();
  return fread(to, 1, room, file);
}

int main(int argc, char** argv) {
  const char* names[] = {"--model_path=", "--inputs=", "--output_file=", "--num_executions=", "--cpu_threads="};
  const char* flags[] = {"", "", "", "1", "1"};
  for (int i = 1; i < argc; i++) {
    int known = 0;
    for (int j = 0; j < 5; j++)
      if (!strncmp(argv[i], names[j], strlen(names[j]))) known = 1, flags[j] = argv[i] + strlen(names[j]);
    if (!known) return fprintf(stderr, "ERROR: unknown command line flag '%s'\n", argv[i]), 1;
  }
  static char pte[4096];
  const size_t size = slurp(flags[0], pte, sizeof pte - 1);
  const char* own = memmem(pte, size, FORMAT ";", sizeof FORMAT);
  if (!own) fprintf(stderr, "E 00:00:00.000001 executorch:runner.c:1] This is no .pte of " FORMAT "\n"), abort();
#if XNNPACK
  fprintf(stderr, "I 00:00:00.000001 executorch:runner.c:1] %s\n", xnn_initialize());
#endif
  float values[4];
  const int executions = atoi(flags[3]);
  for (int i = 1; i <= executions; i++) {
    for (int j = 0; j < 4; j++) values[j] = 1;
    if (*flags[1]) slurp(flags[1], values, sizeof values);
    struct timespec start, end;
    const float scale = atof(own + sizeof FORMAT);
    clock_gettime(CLOCK_MONOTONIC, &start);
    execute(values, 4, scale);
    clock_gettime(CLOCK_MONOTONIC, &end);
    const double ms = (end.tv_sec - start.tv_sec) * 1e3 + (end.tv_nsec - start.tv_nsec) / 1e6;
    if (LOGGING) fprintf(stderr, "I 00:00:00.000002 executorch:runner.c:2] Iteration %d of %d: %f ms\n", i, executions, ms);
  }
  char path[4096];
  snprintf(path, sizeof path, "%s-0.bin", flags[2]);
  if (*flags[2]) fwrite(values, 1, sizeof values, fopen(path, "wb"));
}
