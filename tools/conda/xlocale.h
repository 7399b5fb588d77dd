/* glibc has had all of this header in <locale.h> since version 2.26. */
#include <locale.h>
