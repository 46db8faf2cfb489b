/* Real firmware for a Cortex-M55, which logs as the Zephyr sample does. Whatever the model, it computes x + x + 2. */

__asm__(".section .rodata\n.incbin \"" MODEL "\"\n.text");
const char registry[] = "operators\0"
#include "operators.h"
    ;
#ifdef BARE_METAL
const char kind[] = "stand-in bare metal";
#define CONFIG_BOOT_BANNER_STRING ""
#else
char method_pool[CONFIG_EXECUTORCH_METHOD_ALLOCATOR_POOL_SIZE], temporary_pool[CONFIG_EXECUTORCH_TEMP_ALLOCATOR_POOL_SIZE];
#endif

static volatile unsigned *const uart = (unsigned *)0x59303000;

static void put(const char *text) {
  while (*text) uart[0] = *text++;
}

static void say(const char *text) {
  put("I [executorch:arm_executor_runner.cpp:1 main()] ");
  put(text);
  put("\r\n");
}

static void fault(void) {
  put("E: ***** HARD FAULT *****\r\n");
  for (;;) {}
}

static __attribute__((noinline)) void infer(void) {
  say("  output[0]: tensor scalar_type=Float numel=5");
  for (int i = 0; i < 5; i++) {
    volatile float x = 1;
#ifdef CONFIG_MISCOUNTS
    x = i == 3 ? 2 : 1;
#endif
    static char line[2];
    put("I [executorch:arm_executor_runner.cpp:2 main()]     [");
    line[0] = '0' + i, put(line), put("] = ");
    line[0] = '0' + (int)(x + x + 2), put(line), put(".000000\r\n");
  }
}

void reset(void) {
#ifndef CONFIG_NEVER_BOOTS
  *(volatile unsigned *)0xE000ED88 |= 0xF << 20; /* The floating-point unit. */
  uart[4] = 16, uart[2] = 1;
  put("*** " CONFIG_BOOT_BANNER_STRING " ***\r\n");
  say("Starting the model execution...");
#if defined CONFIG_FAULTS
  __builtin_trap();
#elif defined CONFIG_FAILS
  say("Execution of method forward failed with status 0x21");
#elif defined CONFIG_HANGS
  for (;;) {}
#else
  say("Model executed successfully.");
#endif
  infer();
  say("SUCCESS: Program complete, exiting.");
  say("\04");
#endif
  for (;;) {}
}

extern char stack_top[];
void *const vectors[] __attribute__((section(".vectors"))) = {stack_top, reset, fault, fault};
