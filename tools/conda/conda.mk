# conda's PostgreSQL names the compiler that built it, which few have, and asks
# for a header that only conda's C library still has.

ifneq ($(findstring -conda-,$(CC)),)
ifeq ($(shell command -v $(CC)),)
CC = gcc
override CPPFLAGS += -idirafter tools/conda
endif
endif
