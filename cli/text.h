/*
 * text.h
 *		Text for people.
 */
#ifndef FANOUT_CLI_TEXT_H
#define FANOUT_CLI_TEXT_H

#define COLOR_GREEN "32"
#define COLOR_RED "31"
#define COLOR_YELLOW "33"

/* Results are allocated. */
extern char *text_safe(const char *text);
extern char *text_clip(const char *safe, int columns);
extern char *text_count(double count, const char *noun);
extern char *text_size(double bytes);
extern char *text_duration(double seconds);
extern char *text_color(FILE *stream, const char *color, const char *safe);
extern char *text_quote(const char *text, char quote, const char *special);

extern int text_width(const char *safe);
extern int terminal_width(FILE *stream);
extern double clock_seconds(void);

#endif
