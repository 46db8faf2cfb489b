MEMORY {
  FLASH (rx) : ORIGIN = 0x10000000, LENGTH = 512K
  RAM (rw) : ORIGIN = 0x31000000, LENGTH = 2M
}
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
  .bss : { *(.bss*) . = ALIGN(8) + 4096; stack_top = .; } > RAM
}
