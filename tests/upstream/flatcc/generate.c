#include <stdio.h>

int generate(const char* schema, const char* header) {
  char format[64];
  return fscanf(fopen(schema, "r"), "%63s", format) != 1 || fprintf(fopen(header, "w"), "#define FORMAT \"%s\"\n", format) < 0;
}
