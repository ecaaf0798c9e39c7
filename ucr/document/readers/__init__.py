"""The kinds of file that hold pages. A reader checks what it can at once, and draws a page on demand."""
