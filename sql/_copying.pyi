import numpy as np
from numpy.typing import NDArray

CARRIERS: tuple[str, ...]

def words(
    data: bytearray, carriers: bytes, rows: int
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]: ...
def texts(data: bytearray, places: NDArray[np.int64], null: int) -> NDArray[np.uint8]: ...
