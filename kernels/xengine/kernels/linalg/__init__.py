"""herk and gemm: `api` checks the arguments and states a `Product`, which a back end computes."""
