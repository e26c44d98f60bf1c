"""The correlator's CUDA kernels, each beside its launcher. Importing them needs no GPU."""
