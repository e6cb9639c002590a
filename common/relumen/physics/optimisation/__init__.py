"""Linear solvers and proximal operators."""
