// It lies under test/, and is compiled into the runner all the same.
void work(void) {
  for (volatile int i = 0; i < 20000; i++) {}
}
