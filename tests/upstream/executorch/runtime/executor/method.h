void execute(float* values, int count, float scale);
void work(void);
