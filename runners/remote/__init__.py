"""Running streams on another machine: the client's side, the server, and the protocol between them."""
