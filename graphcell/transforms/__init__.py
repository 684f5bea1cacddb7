"""What users apply to functions and Cells: compilation, gradients and reports."""
