"""The IPython magics and the command line: parse, call, display."""
