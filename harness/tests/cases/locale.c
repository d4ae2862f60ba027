// Stands for a library that adopts the user's locale on behalf of the whole process.
#include <locale.h>

__attribute__((constructor)) static void adopt_the_locale(void) {
    setlocale(LC_ALL, "");
}
