/* Real firmware for a Cortex-M55, which logs as the Zephyr sample does. Whatever the model, it gives five fours. */

#include "rounds.h"

/* As in the real one, the model is flagged writable though it lies in flash. */
__asm__(".section network_model_sec, \"aw\"\n.incbin \"" MODEL "\"\n.balign 4\n.text");
const char registry[] = "operators\0"
#include "operators.h"
    ;
char initialised[1000] = {1};

#ifdef BARE_METAL
#ifdef ETHOSU_TA_MAXR_0
const char kind[] = "stand-in bare metal, with memory timings";
#else
const char kind[] = "stand-in bare metal";
#endif
#define CONFIG_BOOT_BANNER_STRING ""
__attribute__((section("input_data_sec"))) char method_allocation_pool[METHOD_POOL];
__attribute__((section(".bss.tensor_arena"))) char temp_allocation_pool[TEMP_POOL];
#ifdef FAST_POOL
char dedicated_sram[FAST_POOL];
#endif
#else
char method_allocation_pool[CONFIG_EXECUTORCH_METHOD_ALLOCATOR_POOL_SIZE];
char temp_allocation_pool[CONFIG_EXECUTORCH_TEMP_ALLOCATOR_POOL_SIZE];
#endif
const unsigned method_allocation_pool_size = sizeof method_allocation_pool;

#ifdef ETHOSU_LOG_ENABLE
const char drivers_complaint[] = "E: NPU config mismatch";
#endif

enum { LINKED_KERNELS = 55 }; /* The primitive ones, and every Cortex-M one. */

static volatile unsigned *const uart = (unsigned *)0x59303000, *const systick = (unsigned *)0xE000E010;

static void put(const char *text) {
  while (*text) uart[0] = *text++;
}

static void put_number(unsigned number) {
  if (number > 9) put_number(number / 10);
  uart[0] = '0' + number % 10;
}

static void say(const char *level, const char *text) {
  put(level), put(" [executorch:arm_executor_runner.cpp:1 main()] "), put(text), put("\r\n");
}

static void fault(void) {
  put("E: ***** HARD FAULT *****\r\n");
  for (;;) {}
}

static void abort_with(const char *text) {
  say("F", text);
  put("exit\r\n");
  for (;;) {}
}

/* Two instructions a round. */
static void spin(unsigned rounds) { __asm__ volatile("1: subs %0, #1\n bne 1b" : "+r"(rounds)::"cc"); }

static volatile unsigned ticks;

static void tick(void) { ticks++, spin(500); }

static int has_operator(const char *start) {
  for (const char *name = registry; name < registry + sizeof registry; name++) {
    const char *a = name, *b = start;
    while (*b && *a == *b) a++, b++;
    if (!*b) return 1;
  }
  return 0;
}

static int allocate(unsigned size, unsigned available) {
  if (size <= available) return 1;
  put("E [executorch:memory_allocator.h:105 allocate()] Memory allocation failed: "), put_number(size);
  put("B requested (adjusted for alignment), "), put_number(available), put("B available\r\n");
  return 0;
}

/* On a page of its own, since QEMU is slow on one that holds a breakpoint. */
__attribute__((noipa, section(".text.far"), aligned(1024))) int execute_instruction(unsigned rounds)
    __asm__("_ZN10executorch7runtime6Method19execute_instructionEv");
int execute_instruction(unsigned rounds) {
  spin(rounds);
  return 1;
}

__attribute__((noipa)) int execute(unsigned rounds, unsigned scratch) __asm__(EXECUTE);
int execute(unsigned rounds, unsigned scratch) {
#if defined CONFIG_FAULTS
  __builtin_trap();
#elif defined CONFIG_HANGS
  for (;;) {}
#elif defined CONFIG_FAILS
  return 0;
#endif
  return allocate(scratch, sizeof temp_allocation_pool) && execute_instruction(rounds);
}

static __attribute__((noinline)) void print_outputs(void) {
  say("I", "  output[0]: tensor scalar_type=Float numel=5");
  for (int i = 0; i < 5; i++) {
    volatile float x = 1;
#ifdef CONFIG_MISCOUNTS
    x = i == 3 ? 2 : 1;
#endif
    put("I [executorch:arm_executor_runner.cpp:2 main()]     ["), put_number(i), put("] = ");
    put_number(x + x + 2), put(".000000\r\n");
  }
}

void reset(void) {
#ifndef CONFIG_NEVER_BOOTS
  *(volatile unsigned *)0xE000ED88 |= 0xF << 20; /* The floating-point unit. */
  uart[4] = 16, uart[2] = 1;
  systick[1] = 320, systick[0] = 7; /* Where an instruction takes a nanosecond, its handler takes a tenth of them. */
  put("*** " CONFIG_BOOT_BANNER_STRING " ***\r\n");
  if (LINKED_KERNELS > MAX_KERNEL_NUM) {
    say("E", "The total number of kernels to be registered is larger than the limit 30.");
    abort_with("In function register_kernels(), assert failed (false): Kernel registration failed with error 21");
  }
  if (!allocate(2048, sizeof method_allocation_pool))
    abort_with("In function main(), assert failed (buffer != nullptr): Could not allocate memory for planned buffer");
  execute_instruction(1);
  say("I", "Starting the model execution...");
  /* CMSIS-NN's kernels do a quarter of the work, and topk sorts a thousand values. */
  if (execute(has_operator("cortex_m::") ? ROUNDS / 4 : ROUNDS, has_operator("aten::topk") ? 16000 : 0))
    say("I", "Model executed successfully.");
  else
    say("I", "Execution of method forward failed with status 0x21");
  for (unsigned before = ticks; ticks < before + 2;) {} /* The timer must still interrupt. */
  print_outputs();
  say("I", "SUCCESS: Program complete, exiting.");
  say("I", "\04");
#endif
  for (;;) {}
}

extern char stack_top[];
void *const vectors[] __attribute__((section(".vectors"))) = {stack_top, reset, fault, fault, [15] = tick};
