# conda's PostgreSQL names the compiler that built it, which few have. It asks
# for a warning that GCC knows only from version 14, and for a header that only
# conda's C library still has.

ifneq ($(findstring -conda-,$(CC)),)
ifeq ($(shell command -v $(CC)),)
CC = gcc
override CFLAGS := $(filter-out -Wmissing-variable-declarations,$(CFLAGS))
override CPPFLAGS += -idirafter tools/conda
endif
endif
