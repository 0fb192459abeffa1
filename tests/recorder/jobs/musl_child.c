// Linked to musl's C library, with none of its start files. It uses what the recorder hooks.
int fprintf(void* stream, const char* format, ...);
long write(int file, const void* bytes, unsigned long size);
void* dlopen(const char* path, int flags);
void* dlsym(void* library, const char* name);
int fork(void);
int waitpid(int pid, int* status, int options);
void exit(int code);
extern void* const stdout;
extern void* const stderr;

__attribute__((force_align_arg_pointer)) void _start(void) {
  const int child = fork();
  if (child == 0) exit(5);
  int status = 0;
  waitpid(child, &status, 0);
  void* self = dlopen(0, 1);
  write(1, "hello\n", 6);
  fprintf(stdout, "%d %d %d\n", status >> 8, dlsym(self, "puts") != 0, dlsym(self, "cuInit") != 0);
  fprintf(stderr, "goodbye\n");
  exit(3);
}
