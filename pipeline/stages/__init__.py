"""The stages. Each maps a parent artifact and options to an immutable `StageOutput`."""
