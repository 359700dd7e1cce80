"""Tools that examine a graph. Each is a library function; the command only presents its result."""
