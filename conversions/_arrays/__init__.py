"""Whatever users pass, as NumPy arrays: inputs, DLPack, chunks and packed rows."""
