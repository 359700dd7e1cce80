"""The stream format, for files and for the wire: frames, the records in them, and graphs made of records."""
