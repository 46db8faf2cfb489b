int generate(const char* schema, const char* header);
int main(int argc, char** argv) { return argc != 3 || generate(argv[1], argv[2]); }
