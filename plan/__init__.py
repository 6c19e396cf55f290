"""The records that all stages share. Nothing here imports torch or TVM."""
