"""Products, element-wise kernels and a reduction in CuPy, on two streams."""

import cupy


def main() -> None:
    weights = cupy.ones((512, 512), dtype=cupy.float32)
    side = cupy.cuda.Stream()
    for _ in range(20):
        with side:
            batch = cupy.full((256, 512), 0.5, dtype=cupy.float32)
        side.synchronize()
        weights -= 1e-6 * (batch.T @ cupy.tanh(batch @ weights))
    print(float(weights.sum()))


if __name__ == "__main__":
    main()
