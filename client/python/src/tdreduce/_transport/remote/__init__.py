"""The transport to a server. Nothing outside this package imports grpcio or protobuf."""
