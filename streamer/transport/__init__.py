"""Moving messages between processes: ZeroMQ, msgpack and shared memory."""
