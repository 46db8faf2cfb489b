int unlinked(void) { return 0; }
