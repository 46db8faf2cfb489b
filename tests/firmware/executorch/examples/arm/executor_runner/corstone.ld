/* As in the Corstone-300's, the pools are loaded beside the model, and one segment holds both code and data. */
MEMORY {
  ITCM (rx) : ORIGIN = 0x10000000, LENGTH = 512K
  DTCM (rw) : ORIGIN = 0x10080000, LENGTH = 1M
  DDR (rwx) : ORIGIN = 0x70000000, LENGTH = 1024M
}
PHDRS { code PT_LOAD; dram PT_LOAD; none PT_NULL; }
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) . = ALIGN(4); } > ITCM :code
  .data : { *(.data*) } > DTCM AT > ITCM :code
  .ddr : { *(.bss.tensor_arena) *(input_data_sec) *(network_model_sec) } > DDR :dram
  .bss (NOLOAD) : { *(.bss*) . = ALIGN(8); } > DTCM :none
  .stack (COPY) : { . += 4096; stack_top = .; } > DTCM :none
}
