// A QEMU plugin that turns an Arm program's clock into an instruction counter.
//
// Each `clock_gettime` is answered with the calling thread's count, as one microsecond an instruction
// (XNNPACK rounds to microseconds). So an ordinary ETDump holds instructions per operator.
//
// Each of the main thread's readings also adds a line to the file `readings=`:
//
//     COUNT SME sme2=SME2 [KERNEL...]
//
// SME is the number of SME instructions that all threads have run so far, and SME2 those of them that the first
// version of SME lacks. The kernels are those of the file `kernels=` that were entered since the line before.

#include <inttypes.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The part of version 5 of QEMU's plugin interface that is used here. The package has no header.
typedef uint64_t plugin_id;
typedef struct { void *scoreboard; size_t offset; } counter;
typedef struct { uint8_t *data; unsigned length; } byte_array;
typedef void translated_fn(plugin_id, void *block);
typedef void call_fn(plugin_id, unsigned cpu, int64_t number, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                     uint64_t, uint64_t, uint64_t);
typedef void return_fn(plugin_id, unsigned cpu, int64_t number, int64_t result);
enum { INLINE_ADD = 0 };
void qemu_plugin_register_vcpu_tb_trans_cb(plugin_id, translated_fn *);
void qemu_plugin_register_vcpu_syscall_cb(plugin_id, call_fn *);
void qemu_plugin_register_vcpu_syscall_ret_cb(plugin_id, return_fn *);
void qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(void *block, int operation, counter, uint64_t amount);
size_t qemu_plugin_tb_n_insns(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
size_t qemu_plugin_insn_data(const void *instruction, void *to, size_t size);
void *qemu_plugin_insn_haddr(const void *instruction);
void *qemu_plugin_scoreboard_new(size_t size);
uint64_t qemu_plugin_u64_get(counter, unsigned cpu);
uint64_t qemu_plugin_u64_sum(counter);
bool qemu_plugin_write_memory_vaddr(uint64_t address, byte_array *);
int qemu_plugin_version = 5;

enum { CLOCK_GETTIME = 113, MMAP = 222, MAX_KERNELS = 8192 };
enum { INSTRUCTIONS, SME, SME2, FIRST_KERNEL };

static struct kernel {
  uint64_t offset, size, address, reported;
  char *file, *name;
} kernels[MAX_KERNELS];
static size_t kernel_count;
static bool mappings_changed = true;
static pthread_mutex_t mappings_lock = PTHREAD_MUTEX_INITIALIZER;
static void *scoreboard;
static FILE *readings;
static __thread uint64_t clock_destination;

static counter slot(size_t index) { return (counter){scoreboard, index * sizeof(uint64_t)}; }

// QEMU maps the guest's libraries into its own process, so our own mappings say where each kernel is.
static void locate_kernels(void) {
  FILE *mappings = fopen("/proc/self/maps", "r");
  char line[4400], file[4096];
  uint64_t start, end, offset;
  while (mappings && fgets(line, sizeof line, mappings)) {
    if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64 " %*s %*s %4095s", &start, &end, &offset, file) != 4) continue;
    for (struct kernel *kernel = kernels; kernel < kernels + kernel_count; kernel++) {
      if (kernel->offset - offset < end - start && !strcmp(kernel->file, file)) {
        kernel->address = start + kernel->offset - offset;
      }
    }
  }
  if (mappings) fclose(mappings);
}

// The part of A64's encoding space that belongs to SME, in any version.
static bool is_sme(uint32_t word) { return (word & 0x9e000000) == 0x80000000; }

// The first version is the short list. All else in that space came with SME2, or builds on it.
static bool is_sme2(uint32_t word) {
  static const struct { uint32_t mask, bits; } first_version[] = {
      {0xffe0000c, 0x80800000},  // FMOPA and FMOPS, fp32
      {0xffc0000c, 0x81800000},  // the same, widening from bf16 or fp16
      {0xffe00008, 0x80c00000},  // the same, fp64
      {0xfec0000c, 0xa0800000},  // integer outer products, 8 to 32 bits
      {0xfec00008, 0xa0c00000},  // the same, 16 to 64 bits
      {0xff3e0010, 0xc0000000},  // MOVA, one vector to a tile
      {0xff3e0200, 0xc0020000},  // MOVA, a tile to one vector
      {0xffffff00, 0xc0080000},  // ZERO of tiles
      {0xffbe0018, 0xc0900000},  // ADDHA and ADDVA
      {0xff000010, 0xe0000000},  // LD1 and ST1 of a tile's slice
      {0xffc00010, 0xe1c00000},  // LD1Q and ST1Q
      {0xffdf9c10, 0xe1000000},  // LDR and STR of ZA
  };
  for (size_t i = 0; i < sizeof first_version / sizeof *first_version; i++) {
    if ((word & first_version[i].mask) == first_version[i].bits) return false;
  }
  return is_sme(word);
}

static void on_translated(plugin_id id, void *block) {
  (void)id;
  const size_t count = qemu_plugin_tb_n_insns(block);
  size_t sme = 0, sme2 = 0;
  for (size_t i = 0; i < count; i++) {
    uint32_t word = 0;
    qemu_plugin_insn_data(qemu_plugin_tb_get_insn(block, i), &word, sizeof word);
    sme += is_sme(word);
    sme2 += is_sme2(word);
  }
  qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(block, INLINE_ADD, slot(INSTRUCTIONS), count);
  if (sme) qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(block, INLINE_ADD, slot(SME), sme);
  if (sme2) qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(block, INLINE_ADD, slot(SME2), sme2);

  const uint64_t address = (uintptr_t)qemu_plugin_insn_haddr(qemu_plugin_tb_get_insn(block, 0));
  pthread_mutex_lock(&mappings_lock);
  if (mappings_changed) locate_kernels();
  mappings_changed = false;
  for (size_t i = 0; i < kernel_count; i++) {
    if (kernels[i].address && address - kernels[i].address < kernels[i].size) {
      qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(block, INLINE_ADD, slot(FIRST_KERNEL + i), 1);
      break;
    }
  }
  pthread_mutex_unlock(&mappings_lock);
}

static void on_call(plugin_id id, unsigned cpu, int64_t number, uint64_t a1, uint64_t a2, uint64_t a3, uint64_t a4,
                    uint64_t a5, uint64_t a6, uint64_t a7, uint64_t a8) {
  (void)id, (void)cpu, (void)a1, (void)a3, (void)a4, (void)a5, (void)a6, (void)a7, (void)a8;
  if (number == CLOCK_GETTIME) clock_destination = a2;
}

static void write_reading(uint64_t count) {
  fprintf(readings, "%" PRIu64 " %" PRIu64, count, qemu_plugin_u64_sum(slot(SME)));
  fprintf(readings, " sme2=%" PRIu64, qemu_plugin_u64_sum(slot(SME2)));
  for (size_t i = 0; i < kernel_count; i++) {
    const uint64_t entered = qemu_plugin_u64_sum(slot(FIRST_KERNEL + i));
    if (entered != kernels[i].reported) fprintf(readings, " %s", kernels[i].name);
    kernels[i].reported = entered;
  }
  fputc('\n', readings);
  if (fflush(readings)) {
    perror("counter: readings");
    _Exit(1);
  }
}

static void on_return(plugin_id id, unsigned cpu, int64_t number, int64_t result) {
  (void)id;
  if (number == MMAP) {
    pthread_mutex_lock(&mappings_lock);
    mappings_changed = true;
    pthread_mutex_unlock(&mappings_lock);
  }
  if (number != CLOCK_GETTIME || result != 0) return;
  const uint64_t count = qemu_plugin_u64_get(slot(INSTRUCTIONS), cpu);
  int64_t time[2] = {count / 1000000, count % 1000000 * 1000};
  if (!qemu_plugin_write_memory_vaddr(clock_destination, &(byte_array){(uint8_t *)time, sizeof time})) abort();
  if (cpu == 0) write_reading(count);
}

int qemu_plugin_install(plugin_id id, const void *info, int argc, char **argv) {
  (void)info;
  FILE *list = NULL;
  for (int i = 0; i < argc; i++) {
    if (!strncmp(argv[i], "kernels=", 8)) list = fopen(argv[i] + 8, "r");
    if (!strncmp(argv[i], "readings=", 9)) readings = fopen(argv[i] + 9, "w");
  }
  if (!list || !readings) return 1;
  for (struct kernel *next = kernels; kernel_count < MAX_KERNELS; next++, kernel_count++) {
    if (fscanf(list, "%" SCNx64 " %" SCNx64 " %ms %ms", &next->offset, &next->size, &next->file, &next->name) != 4) break;
  }
  fclose(list);
  scoreboard = qemu_plugin_scoreboard_new((FIRST_KERNEL + kernel_count) * sizeof(uint64_t));
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translated);
  qemu_plugin_register_vcpu_syscall_cb(id, on_call);
  qemu_plugin_register_vcpu_syscall_ret_cb(id, on_return);
  return 0;
}
