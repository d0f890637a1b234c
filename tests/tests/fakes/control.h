// How a test steers a fake library: by files in the folder CONTROL, each of which holds a number.

#include <stdio.h>
#include <unistd.h>

// The number in the file NAME, or in NAME.once, which is then removed. Zero if there is neither.
static long setting(const char *name) {
    for (int once = 1; once >= 0; once--) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%s%s", CONTROL, name, once ? ".once" : "");
        FILE *file = fopen(path, "r");
        if (!file) continue;
        long value = 0;
        if (fscanf(file, "%ld", &value) != 1) value = 0;
        fclose(file);
        if (!once || unlink(path) == 0) return value;
    }
    return 0;
}
