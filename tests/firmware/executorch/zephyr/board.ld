MEMORY {
  FLASH (rx) : ORIGIN = 0x10000000, LENGTH = 512K
  RAM (rw) : ORIGIN = 0x31000000, LENGTH = 2M
}
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) . = ALIGN(4); } > FLASH
  network_model_sec : { *(network_model_sec) } > FLASH
  .bss (NOLOAD) : { _image_ram_start = .; *(.bss*) . = ALIGN(8) + 4096; stack_top = .; } > RAM
  .data : { *(.data*) _image_ram_end = .; } > RAM AT > FLASH
}
