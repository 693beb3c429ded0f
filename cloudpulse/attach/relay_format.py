"""The datagrams in which the relay of `cloudpulse run` copies the job's output: HEADER, then the job's bytes."""

import struct

# Unix time of the last byte's arrival, and the stream's number: 1 or 2, and 1 where both are one.
HEADER = struct.Struct("=dB")
# Added to that number where output was left out before the datagram.
AFTER_LOSS = 0x80
# Added to it where the datagram repeats the end of the output, with nothing left out.
REPEATED = 0x40
REPEATED_BYTES = 1 << 16
