"""How the services talk: gRPC stubs, conversions, credentials and clients."""
