"""The edge daemon: names what receivers send, and spools the results."""
