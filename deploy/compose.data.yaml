# Laid over compose.yaml, lets callers name the files of the folder $TDREDUCE_DATA as inputs.
services:
  tdreduce:
    command: [--data_root=/data]
    volumes:
      - type: bind
        source: ${TDREDUCE_DATA:?set it to the absolute path of a folder that user 65532 can read}
        target: /data
        read_only: true
      # The server copies an array here when it must read it against its order.
      - {type: volume, target: /tmp}
