"""`debug`: pdb inside a step of the real lowering."""
