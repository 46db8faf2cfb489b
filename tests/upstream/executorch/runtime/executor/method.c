#include <executorch/runtime/executor/method.h>

void execute(float* values, int count, float scale) {
  work();
  for (int i = 0; i < count; i++) values[i] *= scale;
}
