import numpy as np

from opsmith import Complex64
from tests.every_op.programs import Table
from tests.every_op.values import X, Y, f32, wave, waves

table = t = Table()
DEFINITE = f32([[4, 1, 0.5], [1, 3, 0.25], [0.5, 0.25, 2]])
SQUARE, RHS = DEFINITE + wave(3, 3) / 2, wave(3, 2)

t.each("Cholesky SelfAdjointEigV2 MatrixSquareRoot", DEFINITE)
t.each("LogMatrixDeterminant Lu MatrixDeterminant", SQUARE)
t.each("Qr Svd", RHS, full_matrices=True)
t.each("MatrixSolve MatrixTriangularSolve", SQUARE, RHS, adjoint=True)
t.BandedTriangularSolve(f32([[2, 3, 4], [0, 1, 0.5]]), RHS)
t.CholeskyGrad(np.tril(DEFINITE), np.tril(SQUARE))
t.Eig(SQUARE, Tout=Complex64)
t.Einsum([X, Y], equation="ij,kj->ik")
t.MatrixInverse(SQUARE, adjoint=True)
t.MatrixLogarithm(DEFINITE.astype(np.complex64))
t.MatrixSolveLs(RHS, SQUARE, 0.125)
t.TridiagonalMatMul(SQUARE[:1], SQUARE[1:2], SQUARE[2:], RHS)
t.TridiagonalSolve(f32([[1, 1, 0], [4, 5, 6], [0, 2, 2]]), RHS)

t.each("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D", waves(2, 4, 4))
for suffix, lengths in {"": [4], "2D": [4, 4], "3D": [2, 4, 4]}.items():
    t.each(f"RFFT{suffix}", wave(2, 4, 4), lengths)
    t.each(f"IRFFT{suffix}", waves(2, 4, 3), lengths)
